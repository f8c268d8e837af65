"""A web server that misbehaves on request, and an S3 server. Both listen on loopback."""

import contextlib
import gzip
import html
import http.server
import os
import re
import socket
import subprocess
import sys
import threading
import zlib
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from support import free_address, wait_until


def s3_options(endpoint):
    """With these, the client looks for credentials and regions nowhere else."""
    region = {"region_name": "eu-west-1"}
    return {"endpoint_url": endpoint, "key": "k", "secret": "s", "client_kwargs": region}


def fetch(client, *files):
    """The contents of each file, which is a URL or a tuple of a URL, a size and a version."""
    listed = [(file, None, "") if isinstance(file, str) else file for file in files]
    return [data for _, [data] in client.read([(file, [(0, 2**30)]) for file in listed])]


@contextlib.contextmanager
def s3_server():
    address = free_address()
    host, port = address.split(":")

    def is_up():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    command = [sys.executable, "-m", "moto.server", "-H", host, "-p", port]
    # Short pages, so that every listing has several.
    variables = os.environ | {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_S3_DEFAULT_MAX_KEYS": "3"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=variables, **quiet) as process:
        try:
            wait_until(is_up, 100)
            yield s3_options(f"http://{address}")
        finally:
            process.kill()


class WebServer(http.server.ThreadingHTTPServer):
    """Serves a folder. Its attributes may be changed while it runs."""

    request_queue_size = 256
    has_ranges = True
    framing = "length"  # Or "chunks", or "close".
    is_gzipped = False
    range_bytes_max = None

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder = Path(folder)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        # From a request's number to None, a status, an error code of S3, or ("break" or "stall",
        # the bytes before it).
        self.fault = lambda number: None
        # From a request to None, or to the status, headers and body that replace the usual reply.
        self.answer = lambda request: None
        self.requests = []  # Each one's path with its query, and its headers.
        self.sent = []  # Each body's file name, start and end.
        self.stalled = set()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*_)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def do_GET(self):
        server = self.server
        with server.lock:
            fault = server.fault(len(server.requests))
            server.requests.append((self.path, self.headers))
        url_path = urlsplit(self.path).path
        path = server.folder / unquote(url_path).lstrip("/")
        if isinstance(fault, str):
            self._send(400, {}, f"<Error><Code>{fault}</Code></Error>".encode())
        elif not isinstance(fault, int) and (answer := server.answer(self)):
            self._send(*answer, fault)
        elif isinstance(fault, int) or not path.exists():
            self._send(fault if isinstance(fault, int) else 404, {}, b"")
        elif path.is_file():
            self._send_file(path, fault)
        elif url_path.endswith("/"):
            names = [quote(p.name) + "/" * p.is_dir() for p in path.iterdir()]
            links = [f'<a href="{html.escape(n)}">x</a>' for n in ["../", "?C=N;O=D", *names]]
            self._send(200, {"Content-Type": "text/html"}, "".join(links).encode(), fault)
        else:
            self._send(301, {"Location": url_path + "/"}, b"")

    def _send_file(self, path, fault):
        server, data = self.server, path.read_bytes()
        status, start, end = 200, 0, len(data)
        headers = {"ETag": f'"{zlib.crc32(data)}"'}
        if server.has_ranges and "Range" in self.headers:
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if start >= len(data):
                body = b"<Error><Code>InvalidRange</Code></Error>"
                self._send(416, {"Content-Range": f"bytes */{len(data)}"}, body)
                return
            status, end = 206, min(last + 1, end, start + (server.range_bytes_max or end))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        body = data[start:end]
        if server.is_gzipped:
            body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        if self.command == "GET":
            server.sent.append((path.name, start, end))
        self._send(status, headers, body, fault)

    def _send(self, status, headers, body, fault=None):
        framing = self.server.framing
        if framing == "length":
            headers["Content-Length"] = len(body)
        elif framing == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        else:
            headers["Connection"] = "close"
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        kind, count = fault or (None, len(body))
        self.wfile.write(body[:count])
        if count < len(body):
            self.close_connection = True
            if kind == "stall":
                self.server.stalled.add(self)
                with contextlib.suppress(OSError):
                    self.connection.recv(1)  # Until the client hangs up.
                self.server.stalled.remove(self)
