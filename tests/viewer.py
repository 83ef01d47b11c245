"""OHIF in headless Chromium, on the same origin as a DICOMweb server."""

import json
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from threading import Thread

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from node.stand_in import LOOPBACK
from tests.programs import need, program

OHIF = Path(__file__).parents[1] / "build" / "ohif"
SOURCE = dict.fromkeys(("qidoRoot", "wadoRoot", "wadoUriRoot"), "/dicom-web") | {
    "name": "local",
    "imageRendering": "wadors",
    "thumbnailRendering": "wadors",
    "enableStudyLazyLoad": True,
    "qidoSupportsIncludeField": True,
}
CONFIG = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "showWarningMessageForCrossOrigin": False,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "local",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "local",
            "configuration": SOURCE,
        }
    ],
}
FLAGS = (
    "--use-gl=angle --use-angle=swiftshader --enable-unsafe-swiftshader --disable-quic "
    "--disable-background-networking --disable-component-update --disable-sync"
)


class Site(SimpleHTTPRequestHandler):
    def __init__(self, port, headers, *arguments):
        self._port, self._headers = port, headers
        with suppress(ConnectionError):
            super().__init__(*arguments, directory=OHIF)

    def do_GET(self):
        if self.path.startswith("/dicom-web"):
            server = HTTPConnection(LOOPBACK, self._port)
            server.request(
                "GET", self.path, None, {"Accept": self.headers["Accept"]} | self._headers
            )
            answer = server.getresponse()
            return self._answer(answer.status, answer.getheader("Content-Type"), answer.read())
        if self.path == "/app-config.js":
            script = f"window.config = {json.dumps(CONFIG)}".encode()
            return self._answer(200, "text/javascript", script)
        if not Path(self.translate_path(self.path)).is_file():
            self.path = "/index.html"
        return super().do_GET()

    def log_message(self, *_):
        pass

    def _answer(self, status, kind, content):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS.split())


@contextmanager
def ohif(port, headers):
    need(OHIF.is_dir(), "OHIF, from `make viewer`,")
    with ThreadingHTTPServer((LOOPBACK, 0), partial(Site, port, headers)) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        try:
            with chromium() as browser:
                page = browser.new_page(
                    base_url=f"http://{LOOPBACK}:{site.server_port}",
                    viewport={"width": 1400, "height": 900},
                    service_workers="block",
                )
                page.set_default_timeout(90_000)
                page.add_init_script("""localStorage.shownTours = '["basicViewerTour"]'""")
                yield Viewer(page)
        finally:
            site.shutdown()


class Viewer:
    def __init__(self, page):
        self.page = page
        self.viewport = page.locator("[data-cy=viewport-pane]").first

    def open(self, study):
        self.page.goto(f"/viewer?StudyInstanceUIDs={study}")
        self.viewport.locator("canvas").first.wait_for()

    def show(self, modality):
        thumbnails = self.page.locator("[data-cy^=study-browser-thumbnail]")
        thumbnails.filter(has=self.page.get_by_text(modality, exact=True)).first.dblclick()

    def hydrate(self):
        self.page.click("[data-cy=yes-hydrate-btn]")

    def panel(self, name):
        self.page.click(f"[data-cy={name}-btn]")
        return self.page.locator("[data-cy=data-row]")

    def says(self, text):
        return text in "".join(self.viewport.inner_text().split())

    def pixels(self):
        return np.array(Image.open(BytesIO(self.viewport.screenshot())).convert("RGB"), int)
