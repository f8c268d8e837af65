"""What the disk cache saves: two epochs from an S3 endpoint on loopback, without it and with it."""

import http.server
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import headrace as hr
import usage

_FILES = 4
_ROW_BYTES = 4096


class _Bucket(http.server.ThreadingHTTPServer):
    """Answers S3's HEAD and GET with one content for every key, and counts what it sends."""

    request_queue_size = 256

    def __init__(self, content: bytes) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content = memoryview(content)
        self.sent: list[int] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Bucket

    def log_message(self, *_: object) -> None:
        pass

    def do_HEAD(self) -> None:
        self._start(200, {"Content-Length": len(self.server.content)})

    def do_GET(self) -> None:
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body, size = self.server.content[start : last + 1], len(self.server.content)
        place = f"bytes {start}-{start + len(body) - 1}/{size}"
        self.server.sent.append(len(body))
        self._start(206, {"Content-Length": len(body), "Content-Range": place})
        self.wfile.write(body)

    def _start(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in (headers | {"ETag": '"1"'}).items():
            self.send_header(name, str(value))
        self.end_headers()


def report(folder: Path) -> None:
    np.save(folder / "rows.npy", np.ones((1024, _ROW_BYTES), np.uint8))
    workloads = {
        "lines, streamed": (hr.text_lines, (b"x" * (_ROW_BYTES - 1) + b"\n") * 32768),
        "`npy` rows, shuffled": (hr.npy, (folder / "rows.npy").read_bytes()),
    }
    print("\n| Workload | Cache | Epoch | Requests | MB fetched | CPU seconds | Seconds |")
    print("|---" * 7 + "|")
    for name, (source, content) in workloads.items():
        with _Bucket(content) as bucket, tempfile.TemporaryDirectory(dir=folder) as cache:
            options = {
                "endpoint_url": f"http://127.0.0.1:{bucket.server_port}",
                "key": "k",
                "secret": "s",
                "client_kwargs": {"region_name": "eu-west-1"},
            }
            dataset = source(f"s3://bucket/{{1..{_FILES}}}", storage_options=options)
            dataset = dataset.shuffle() if source is hr.npy else dataset
            for cache_dir, epoch in (None, 1), (cache, 1), (cache, 2):
                figures = _measure(dataset.batch(256), bucket, cache_dir, epoch)
                print(
                    f"| {name} | {'yes' if cache_dir else 'no'} | {epoch} | {figures} |", flush=True
                )
            bucket.shutdown()


def _measure(dataset: hr.Dataset, bucket: _Bucket, cache_dir: str | None, epoch: int) -> str:
    """With workers=0 nothing is prefetched, so no request of another epoch is counted."""
    bucket.sent.clear()
    cpu, start = usage.family_cpu_seconds(), time.perf_counter()
    with hr.Loader(dataset, workers=0, cache_dir=cache_dir) as loader:
        loader.set_epoch(epoch)
        for _ in loader:
            pass
    cpu, seconds = usage.family_cpu_seconds() - cpu, time.perf_counter() - start
    return f"{len(bucket.sent):,} | {sum(bucket.sent) / 1e6:,.0f} | {cpu:.2f} | {seconds:.2f}"
