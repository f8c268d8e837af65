"""Remote storage: an S3 server, and a web server that misbehaves."""

import collections
import datetime
import gzip
import hashlib
import io
import ipaddress
import itertools
import json
import os
import pickle
import ssl
import tarfile
import threading
import traceback
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import headrace as hr
from headrace._storage import Client, File, list_files, remote_stream
from storage_servers import WebServer, fetch, s3_options, s3_server
from support import free_address, picture, plain, read, run_script, wait_until
from tfrecord_support import framed

DATA = np.random.default_rng(0).bytes(1_500_000)
SOON = {"retry_seconds": 0.2}


@pytest.fixture
def web(tmp_path):
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket" / "a.bin").write_bytes(DATA)
    with WebServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["http", "s3"])
def target(request, web):
    """The URL of DATA and its options. A GET from S3 is one that the web server can answer."""
    if request.param == "s3":
        return "s3://bucket/a.bin", s3_options(web.url)
    return f"{web.url}/bucket/a.bin", {}


def stream(url, options=None, offset=0, ahead_until=None, size=None):
    return Client(options).stream((url, size, ""), offset, ahead_until)


def listed(pattern, options=None):
    return list_files("source", pattern, (".bin",), options)


def test_a_broken_connection_resumes_at_its_offset(web, target):
    web.fault = lambda number: 503 if number % 5 == 1 else ("break", 50_000)
    assert b"".join(stream(*target, offset=7, size=len(DATA))) == DATA[7:]
    assert len({start for _, start, _ in web.sent}) >= len(DATA) // 50_000


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
@pytest.mark.parametrize("has_ranges", [False, True])
def test_a_break_is_never_taken_for_the_end(web, has_ranges, framing, is_gzipped):
    web.has_ranges, web.framing, web.is_gzipped = has_ranges, framing, is_gzipped
    [file] = listed(f"{web.url}/bucket/a.bin")
    assert file.size in (None, len(DATA))
    web.fault = lambda number: ("break", 30_000 * number) if number < 7 else None
    assert b"".join(stream(file.path, offset=100_000, size=file.size)) == DATA[100_000:]
    (web.folder / "empty").touch()
    assert fetch(Client(), file.path, f"{web.url}/empty") == [DATA, b""]


def test_a_server_without_ranges_sends_the_file_once(web, target):
    web.has_ranges = False
    assert b"".join(stream(*target, offset=9)) == DATA[9:]
    assert len(web.requests) == 1


def test_a_server_may_send_less_than_the_range(web, target):
    web.range_bytes_max = 100_000
    assert b"".join(stream(*target)) == DATA


def test_a_stalled_reply_yields_to_its_caller_and_is_asked_for_again(web):
    web.fault = lambda number: ("stall", 1000) if number == 0 else None
    chunks = list(stream(f"{web.url}/bucket/a.bin", {"retry_seconds": 8}))
    assert chunks[0] == b"" and b"".join(chunks) == DATA
    assert web.sent[1][1] == 1000


def test_a_dropped_stream_hangs_up(web, target):
    chunks = stream(*target)
    next(filter(None, chunks))
    web.fault = lambda number: ("stall", 10)
    assert next(chunks) == b""
    wait_until(lambda: web.stalled)
    del chunks
    wait_until(lambda: not web.stalled, 10)


@pytest.mark.usefixtures("long_attempts")
def test_a_read_without_progress_gives_up_and_names_the_offset(web, target):
    url, options = target
    web.fault = lambda number: ("break", 1234 if number == 0 else 0)
    chunks = stream(url, options | SOON)
    for _ in range(2):
        with pytest.raises(hr.Unavailable, match=rf"{url} at byte 1234: .*tried for 0\.2 s"):
            list(chunks)


@pytest.mark.parametrize(("status", "error"), [(403, hr.PermissionDenied), (404, hr.NotFound)])
def test_a_refusal_is_not_tried_again(web, target, status, error):
    web.fault = lambda number: status
    with pytest.raises(error, match=r"a\.bin at byte 0"):
        list(stream(*target))
    assert len(web.requests) == 1


def test_s3s_status_400_is_told_apart_by_its_code(web):
    target = "s3://bucket/a.bin", s3_options(web.url)
    web.fault = {0: "RequestTimeout", 1: "Throttling"}.get
    assert b"".join(stream(*target)) == DATA
    for code, error in [("InvalidToken", hr.PermissionDenied), ("InvalidRequest", hr.DataError)]:
        web.fault = {len(web.requests): code}.get
        with pytest.raises(error):
            list(stream(*target))


def test_a_proxy_is_used_if_asked_for(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    url = f"http://{free_address()}/bucket/a.bin"
    assert b"".join(stream(url, {"client_kwargs": {"trust_env": True}})) == DATA


@pytest.mark.parametrize(
    ("data", "message"),
    [(DATA[::-1], "was replaced"), (DATA[:100_000], "has changed"), (b"x", "has changed")],
    ids=["same size", "shorter", "much shorter"],
)
@pytest.mark.parametrize("protocol", ["http", "s3", "local"])
def test_a_file_that_changes_meanwhile_is_an_error(web, protocol, data, message):
    path = web.folder / "bucket" / "a.bin"
    url = {"http": f"{web.url}/bucket/a.bin", "s3": "s3://bucket/a.bin"}.get(protocol)
    os.utime(path, (0, 0))
    chunks = stream(url or f"local://{path}", s3_options(web.url) if protocol == "s3" else {})
    next(filter(None, chunks))
    path.write_bytes(data)
    with pytest.raises(hr.FailedPrecondition, match=message):
        next(filter(None, chunks))


@pytest.mark.parametrize("protocol", ["http", "s3", "local"])
def test_a_file_that_was_replaced_since_its_listing_is_refused(web, protocol):
    path = web.folder / "bucket" / "a.bin"
    url = {"http": f"{web.url}/bucket/a.bin", "s3": "s3://bucket/a.bin"}.get(protocol)
    options = s3_options(web.url) if protocol == "s3" else {}
    os.utime(path, (1, 1))
    web.answer = lambda request: (403, {}, b"") if "list-type" in request.path else None
    [file] = listed(url or f"local://{path}", options)
    assert listed(file.path, options) == [file]
    assert listed(path) == [File(str(path), len(DATA), "")]
    assert (
        b"".join(Client(options).stream((file.path, file.size, file.version), 5, None)) == DATA[5:]
    )
    assert fetch(Client(options), (file.path, file.size, file.version)) == [DATA]
    path.write_bytes(DATA[::-1])
    with pytest.raises(hr.FailedPrecondition, match=r"a\.bin was replaced"):
        list(Client(options).stream((file.path, file.size, file.version), 5, None))
    with pytest.raises(hr.FailedPrecondition, match=r"a\.bin was replaced"):
        fetch(Client(options), (file.path, None, file.version))


def test_little_is_fetched_beyond_what_is_wanted(web):
    url = f"{web.url}/bucket/a.bin"
    next(filter(None, stream(url)))
    assert web.sent == [("a.bin", 0, 2**16)]
    chunks, data = stream(url, ahead_until=700_000), b""
    while len(data) < 700_000:
        data += next(chunks)
    assert max(end for *_, end in web.sent) == 700_000
    assert data + b"".join(chunks) == DATA


def test_streams_read_ahead_within_one_budget(web, monkeypatch):
    monkeypatch.setattr(remote_stream, "_AHEAD_BYTES_MAX", 2**19)
    client = Client()
    streams = [client.stream((f"{web.url}/bucket/a.bin", len(DATA), ""), 0, None) for _ in range(4)]
    taken = sum(len(next(filter(None, chunks))) for chunks in streams * 6)
    wait_until(lambda: sum(end - start for _, start, end in web.sent) > taken)
    assert sum(end - start for _, start, end in web.sent) <= taken + 2**19


@pytest.mark.usefixtures("long_attempts")
def test_a_signed_url_is_sent_as_it_is_and_kept_out_of_errors(web):
    query = "?Credential=a%2Fb&Signature=hush%3D"
    url = f"{web.url}/bucket/a.bin{query}"
    options = {"headers": {"X-Team": "blue"}}
    assert listed(url, options) == [File(url, len(DATA), f"etag:{zlib.crc32(DATA)}")]
    assert web.requests[0][0].endswith(query) and web.requests[0][1]["X-Team"] == "blue"
    for secret in (url, f"{web.url}/bucket/a.bin".replace("://", "://me:hush@")):
        for fault in (403, 404, 500):
            web.fault = lambda number, fault=fault: fault
            with pytest.raises(hr.Error, match=r"a\.bin") as caught:
                listed(secret, SOON)
            assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_a_signed_url_is_kept_out_of_bad_records_logs_and_states(web, tmp_path, service, caplog):
    (tmp_path / "bucket" / "b.jsonl").write_text("1\noops\n2\n")
    dataset = hr.jsonl(f"{web.url}/bucket/b.jsonl?Signature=hush")
    with pytest.raises(hr.DataError, match=r"b\.jsonl\?\.\.\., line 2") as caught:
        read(dataset, service=service, lanes=1)
    with hr.Loader(dataset.skip_errors(), service=service, lanes=1) as loader:
        assert list(loader) == [1, 2]
        assert "b.jsonl" in caplog.text
        assert "hush" not in f"{caught.value} {caplog.text} {loader.state_dict()}"


@pytest.mark.usefixtures("long_attempts")
def test_a_listing_names_an_unreachable_host_or_wrong_credentials(web):
    nowhere = f"http://{free_address()}"
    for pattern, options in [("s3://bucket/*", s3_options(nowhere)), (f"{nowhere}/a.bin", {})]:
        with pytest.raises(hr.Unavailable, match=f"source: .*{nowhere[7:]}"):
            listed(pattern, options | SOON)
    web.fault = lambda number: 403
    for pattern in ("s3://bucket/*", "s3://bucket/a.bin"):
        with pytest.raises(hr.PermissionDenied, match="check the credentials"):
            listed(pattern, s3_options(web.url))


@pytest.mark.parametrize("has_ranges", [False, True])
def test_ranges_come_in_the_order_asked_and_end_with_the_file(web, target, has_ranges):
    web.has_ranges = has_ranges
    url, options = target
    ranges = [(10, 20), (900_000, 900_100), (5, 6), (len(DATA) - 3, len(DATA) + 3)]
    [(version, data)] = Client(options).read([((url, len(DATA), ""), ranges)])
    assert data == [DATA[start:end] for start, end in ranges]
    assert version == f"etag:{zlib.crc32(DATA)}"


def test_a_read_that_is_no_longer_wanted_hangs_up(web):
    web.fault = lambda number: ("stall", 10)
    request = (f"{web.url}/bucket/a.bin", None, ""), [(0, 100)]
    with pytest.raises(hr.Cancelled):
        Client().read([request], lambda: bool(web.stalled))
    wait_until(lambda: not web.stalled, 10)


def cpu_ticks_by_thread_name(root):
    """Of the process `root` and its descendants."""
    ticks = collections.Counter()
    for task in Path(f"/proc/{root}/task").iterdir():
        name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(")")
        ticks[name] += sum(map(int, rest.split()[11:13]))
        for child in (task / "children").read_text().split():
            ticks += cpu_ticks_by_thread_name(child)
    return ticks


def test_a_native_pipeline_over_urls_runs_on_the_thread_pool(web, cluster):
    for name in "ab":
        (web.folder / f"{name}.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 20))
    urls = f"{web.url}/{{a,b}}.jsonl.gz"
    cluster.start()
    worker = cluster.add_worker("--threads", "2")
    dataset = hr.jsonl(urls).batch(10)

    # Neither file is served until both have been asked for, which takes two threads.
    both_asked = threading.Barrier(2)
    asked = set()

    def answer(request):
        if request.path not in asked:
            asked.add(request.path)
            both_asked.wait(10)

    web.answer = answer
    with cluster.loader(dataset, lanes=2) as loader:
        assert sum(batch["n"].sum() for batch in loader) == 40
    assert not both_asked.broken

    # With much to decompress and parse for each byte fetched, Python's threads stay nearly idle.
    for name in "ab":
        (web.folder / f"{name}.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 200_000))
    with cluster.loader(hr.jsonl(urls).batch(10_000), lanes=2) as loader:
        batches = iter(loader)
        next(batches)
        before = cpu_ticks_by_thread_name(worker.process.pid)
        assert sum(1 for _ in [*batches, *loader, *loader]) == 39 + 2 * 40
        spent = cpu_ticks_by_thread_name(worker.process.pid) - before
    assert spent["headrace-work"] > 0.6 * spent.total()


def test_only_the_wanted_columns_of_parquet_are_fetched(web):
    rng = np.random.default_rng(0)
    columns = {name: [rng.bytes(3000) for _ in range(1000)] for name in ("wide", "unwanted")}
    table = pa.table({"id": range(1000), **columns})
    pq.write_table(table, web.folder / "a.parquet", write_batch_size=10, data_page_size=50_000)
    dataset = hr.parquet(f"{web.url}/a.parquet", fields=["id", "wide"])
    code = pickle.loads(pickle.dumps(dataset._functions[0]))
    fetched = pa.Table.from_batches(code.target.batches(code.splits[0]))
    assert fetched == table.select(["id", "wide"])
    group = pq.read_metadata(web.folder / "a.parquet").row_group(0)
    wanted = sum(group.column(i).total_compressed_size for i in range(2))
    # The listing reads one byte, and the trainer and the worker each read the file's tail.
    assert sum(end - start for _, start, end in web.sent) == wanted + 2 * 2**16 + 1


def test_https_trusts_only_known_certificates(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=loopback")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = tmp_path / "server.pem"
    path.write_bytes(
        certificate.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    script = "import sys, headrace as hr; print(*hr.Loader(hr.text_lines(sys.argv[1]), workers=1))"
    with WebServer(tmp_path, tls) as server:
        url = f"{server.url}/a.txt"
        with pytest.raises(hr.Unavailable, match="certificate verify failed"):
            listed(url)
        variables = os.environ | {"SSL_CERT_FILE": str(path)}
        assert run_script(tmp_path, script, url, env=variables) == "one two\n"


def _tfrecord(texts):
    return framed(text.encode() for text in texts)


def _tar(texts):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for text in texts:
            member = tarfile.TarInfo(f"{text[:8]}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return file.getvalue()


def _lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


WRITERS = {
    "tfrecord": ("tfrecord", _tfrecord),
    "webdataset": ("tar", _tar),
    "text_lines": ("txt", _lines),
    "jsonl": ("jsonl", lambda texts: _lines(json.dumps({"text": text}) for text in texts)),
    "csv": ("csv", lambda texts: _lines(["text,kind", *(f"{text},a" for text in texts)])),
}
SOURCES = [*WRITERS, "parquet", "image_folder"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A folder for each source, with 120 samples."""
    root = tmp_path_factory.mktemp("corpus")
    for source in SOURCES:
        (root / source).mkdir()
    for part, stem in enumerate(["a", "é #1 100%+", "z"]):
        texts = [f"{part}-{i:06}" * 12 for i in range(40)]
        for source, (extension, write) in WRITERS.items():
            data, ending = (gzip.compress(write(texts)), ".gz") if part else (write(texts), "")
            (root / source / f"{stem}.{extension}{ending}").write_bytes(data)
        table = pa.table({"text": texts, "n": range(40)})
        pq.write_table(table, root / "parquet" / f"{stem}.parquet", row_group_size=15)
        folder = root / "image_folder" / stem
        (folder / "deep").mkdir(parents=True)
        (folder / "LICENSE").write_text("text")
        for i, name in enumerate(["1.png", "bare", "deep/2 ?.PNG", "z.png"]):
            picture(4 * part + i, 8, 8).save(folder / name, "PNG")
    return root


@pytest.fixture(scope="module")
def s3(corpus):
    """The options for a server whose bucket "data" holds the corpus."""
    with s3_server() as options:
        system = fsspec.filesystem("s3", **options)
        system.mkdir("data")
        for path in corpus.rglob("*"):
            if path.is_file():
                system.pipe_file(f"data/{path.relative_to(corpus)}", path.read_bytes())
        yield options


def shuffled(source, root, **options):
    if source in WRITERS:
        options["split_bytes"] = 2000
    return getattr(hr, source)(f"{root}/{source}", **options).shuffle().batch(3)


@pytest.mark.parametrize("source", SOURCES)
def test_s3_gives_the_batches_of_the_disk_also_after_a_resume(source, corpus, s3, service):
    expected = read(shuffled(source, corpus), service=service)
    assert len(expected) >= (4 if source == "image_folder" else 40)
    dataset = shuffled(source, "s3://data", storage_options=s3)
    with hr.Loader(dataset, service=service) as loader:
        first = list(itertools.islice(loader, len(expected) // 2))
        state = loader.state_dict()
    with hr.Loader(dataset, service=service) as loader:
        loader.load_state_dict(state)
        assert plain(first + list(loader)) == plain(expected)


@pytest.mark.parametrize("source", SOURCES)
def test_a_failing_web_server_gives_the_batches_of_the_disk(source, corpus, service):
    with WebServer(corpus) as web:
        web.fault = lambda number: [("break", 100), None, 503, None][number % 4]
        batches = read(shuffled(source, web.url), workers=1)
    assert plain(batches) == plain(read(shuffled(source, corpus), service=service))


@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_reports_a_server_that_has_failed(source, corpus, service):
    with WebServer(corpus) as web:
        dataset = shuffled(source, web.url, storage_options=SOON)
        web.fault = lambda number: 500
        with pytest.raises(hr.Unavailable, match=f"{web.url}/{source}/.* at byte .*HTTP 500"):
            read(dataset, service=service)


def test_s3_is_listed_afresh_and_past_one_page(s3):
    system = fsspec.filesystem("s3", **s3)
    system.mkdir("many")
    system.pipe({"many/d/": b"", "many/d/_SUCCESS": b"", "many/d/0000.bin": b""})
    empty = File("s3://many/d/0000.bin", 0, f"etag:{hashlib.md5(b'').hexdigest()}")
    assert listed("s3://many/d", s3) == listed("s3://many", s3) == [empty]
    assert fetch(Client(s3), "s3://many/d/0000.bin") == [b""]
    system.pipe({f"many/d/{i:04}.bin": b"x" for i in range(5)})
    version = f"etag:{hashlib.md5(b'x').hexdigest()}"
    expected = [File(f"s3://many/d/{i:04}.bin", 1, version) for i in range(5)]
    for pattern in ("d/", "d/000?.bin", "**/*.bin", "d/{0000..0004}.bin"):
        assert listed(f"s3://many/{pattern}", s3) == expected
    for pattern, message in [
        ("many/d/{0000..0050}.bin", "s3://many/d/0005.bin does not exist"),
        ("many/e/*", "nothing matches"),
        ("absent/*", "bucket does not exist"),
        ("absent/a.bin", "bucket does not exist"),
    ]:
        with pytest.raises(hr.NotFound, match=message):
            listed(f"s3://{pattern}", s3)
