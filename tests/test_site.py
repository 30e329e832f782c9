"""The built site in a real browser. Run scripts/docs first."""

import functools
import http.server
import threading
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from helpers import BROWSER
from playwright.sync_api import sync_playwright

SITE = Path(__file__).parent.parent / "_docs"


@pytest.fixture
def address():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.skipif(not (BROWSER and SITE.exists()), reason="needs a browser, and the site from scripts/docs")
def test_every_page_loads_offline_fits_the_window_and_links_to_what_exists(address):
    names = [file.relative_to(SITE).as_posix() for file in SITE.rglob("*.html") if "site_libs" not in file.parts]
    faults, links, anchors = [], {}, {}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.on("request", lambda request: request.url.startswith(address) or faults.append((page.url, request.url)))
        page.on("pageerror", lambda error: faults.append((page.url, error.message)))
        page.on("response", lambda response: response.status >= 400 and faults.append((page.url, response.url)))
        for name in names:
            page.goto(address + name)
            anchors[name] = {"", *page.eval_on_selector_all("[id]", "all => all.map(e => e.id)")}
            links |= dict.fromkeys(page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)"), name)
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                faults.append((name, "wider than the window"))
            if "site-packages" in page.content():
                faults.append((name, "shows a warning or a traceback"))
            if "](/" in page.inner_text("body"):
                faults.append((name, "shows a link's Markdown"))
    for link, name in links.items():
        target = urlparse(link)
        if link.startswith(address) and unquote(target.fragment) not in anchors.get(
            target.path[1:] or "index.html", ()
        ):
            faults.append((name, link))
    assert "index.html" in names and faults == []
