"""The handler that one would write by hand: a text for each call, on Starlette's pool of threads."""

import socket
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from fastai_lp import Classifier

classifier = Classifier.load(sys.argv[1])


async def classify(request: Request) -> JSONResponse:
    [probs] = await run_in_threadpool(classifier.predict_proba, [(await request.json())["inputs"]])
    return JSONResponse([[{"label": classifier.classes[probs.argmax()], "score": float(probs.max())}]])


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
app = Starlette(routes=[Route("/", classify, methods=["POST"])])
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
