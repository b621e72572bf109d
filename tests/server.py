"""A loopback HTTP server for the tests."""

import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer(self.server.broken.get(self._name))

    def do_GET(self):
        httpd = self.server
        httpd.requests.append(self.path)
        fault = httpd.broken.get(self._name) or (httpd.faults.pop(0) if httpd.faults else None)
        content = self._answer(fault)
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    @property
    def _name(self):
        return self.path.partition("?")[0].lstrip("/")

    def _answer(self, fault):
        files = self.server.files
        content = files.get(self._name)
        folder = self._name and self._name.rstrip("/") + "/"
        if content is None and (inside := [name for name in files if name.startswith(folder)]):
            content = "".join(f'<a href="/{name}">file</a>' for name in inside).encode()
        if content is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return b""
        asked = self.server.has_ranges and re.findall(r"\d+", self.headers.get("Range", ""))
        self.send_response(206 if asked else 200)
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("X-Repo-Commit", "0" * 40)  # As the Hugging Face hub does.
        if asked:
            content = content[int(asked[0]) : int(asked[1]) + 1]
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve():
    """Serves `files`. A fault is "cut" or a status: `faults` spoil one answer, `broken` all."""
    with _Server(("127.0.0.1", 0), _Handler) as httpd:
        httpd.files, httpd.broken, httpd.faults, httpd.requests = {}, {}, [], []
        httpd.has_ranges = True
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        httpd.handle_error = lambda *_: None  # A client may hang up once it has its bytes.
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield httpd
        finally:
            httpd.shutdown()
