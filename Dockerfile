# Serves an ONNX or static model from the light install:
#   docker build -t fastai-lp .
#   docker run -p 127.0.0.1:8000:8000 -v "$PWD/model/onnx:/model:ro" -e FASTAI_LP_API_KEY fastai-lp
FROM python:3.12-slim
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir /source/slim
RUN useradd --uid 10001 --create-home server
USER 10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["fastai-lp", "serve", "/model", "--host", "0.0.0.0"]
