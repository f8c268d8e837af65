"""What storage services do: versions, quotas, redirects, credentials and outages."""

import collections
import datetime
import email.utils
import io
import json
import os
import pickle
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._storage import Client, list_files, remote_retries
from storage_servers import WebServer, fetch
from storage_services import S3, Gcs, Hub, as_file, as_json
from support import picture, read, wait_until


@pytest.fixture
def web(tmp_path):
    with WebServer(tmp_path) as server:
        yield server


@pytest.fixture
def hub(web, tmp_path):
    with WebServer(tmp_path) as mirror:
        yield Hub(web, mirror, {"d/a.txt": b"a\n"})


class Plain:
    """A web server, in the form of the other services."""

    def __init__(self, web, files):
        self.root, self.options, self.files, web.answer = web.url, {}, files, self

    def __call__(self, request):
        return as_file(request, self.files[request.path[1:]])


@pytest.fixture(params=[Plain, S3, Gcs, Hub])
def store(request, web):
    if request.param is Hub:
        return request.getfixturevalue("hub")
    return request.param(web, {"d/a.txt": b"a\n"})


def listed(pattern, options=None):
    return list_files("source", pattern, (".txt",), options)


def content(file, options=None):
    return b"".join(Client(options, [file]).stream((file.path, file.size, file.version), 0, None))


def parquet_of(numbers):
    file = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), file)
    return file.getvalue()


def png():
    file = io.BytesIO()
    picture(0, 4, 4).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("kind", [S3, Gcs])
def test_a_listing_and_a_look_at_one_file_tell_the_same_version(web, kind):
    bucket = kind(web, {f"d/{i}.txt": b"%d" % i for i in range(3)})
    files = listed(f"{bucket.root}/d/*", bucket.options)
    assert len(web.requests) == 1 and len({file.version for file in files}) == 3
    assert listed([file.path for file in files], bucket.options) == files
    assert content(files[0], bucket.options) == b"0"
    bucket.files["d/0.txt"] = b"7"
    with pytest.raises(hr.FailedPrecondition, match=r"d/0\.txt was replaced"):
        content(files[0], bucket.options)


def test_a_gateway_may_list_other_tags_than_it_serves(web):
    bucket = S3(web, {"a.txt": b"a"})
    bucket.listed_tag = lambda data: f"{data.hex()}-1"
    [file] = listed("s3://bucket/*", bucket.options)
    assert content(file, bucket.options) == b"a"
    bucket.files["a.txt"] = b"b"
    with pytest.raises(hr.FailedPrecondition, match="was replaced"):
        content(file, bucket.options)


def test_a_web_server_may_spell_one_version_in_several_ways(web):
    monday, tuesday = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"
    headers = {"ETag": '"v1"', "Last-Modified": monday}
    web.answer = lambda request: as_file(request, b"a", **headers)
    [tagged] = listed(f"{web.url}/a.txt")
    for headers["ETag"] in ('W/"v1"', '"v1-gzip"', "v1"):
        assert content(tagged) == b"a"
    del headers["ETag"]
    [dated] = listed(f"{web.url}/a.txt")
    assert content(tagged) == content(dated) == b"a"
    headers["Last-Modified"] = tuesday
    with pytest.raises(hr.FailedPrecondition, match=f"{monday} when it was listed"):
        content(dated)


def test_the_splits_of_parquet_carry_their_files_version(web, service):
    bucket = S3(web, {"a.parquet": parquet_of([1, 3, 2, 4])})
    dataset = hr.parquet("s3://bucket/a.parquet", storage_options=bucket.options)
    [split], [file] = dataset._functions[0].splits, listed("s3://bucket/*", bucket.options)
    assert (split.path, split.size, split.version) == (file.path, file.size, file.version)
    bucket.files["a.parquet"] = parquet_of([1, 2, 3, 4])
    code = pickle.loads(pickle.dumps(dataset._functions[0]))
    with pytest.raises(hr.FailedPrecondition, match=r"a\.parquet was replaced"):
        list(code.target.batches(code.splits[0]))


def test_a_refusal_fails_at_once(web, store):
    [file] = listed(f"{store.root}/d/a.txt", store.options)
    web.fault, before = lambda number: 403, len(web.requests)
    with pytest.raises(hr.PermissionDenied, match=r"d/a\.txt"):
        content(file, store.options)
    # gcsfs looks for an object in three ways, and one of the listing's may still be under way.
    assert len(web.requests) - before <= (4 if isinstance(store, Gcs) else 1)


def refuse_for(web, store, seconds, headers):
    """Answers 429 for that long from the next request on, and notes each request that gets it."""
    refused = []

    def answer(request):
        if refused and time.monotonic() - refused[0] >= seconds:
            return store(request)
        refused.append(time.monotonic())
        return 429, headers, b""

    web.answer = answer
    return refused


@pytest.mark.usefixtures("long_attempts")
def test_a_pause_that_the_server_asks_for_is_kept(web, store, monkeypatch):
    monkeypatch.setattr(remote_retries, "_LIST_RETRY_SECONDS", 0.1)
    in_a_second = {"RateLimit": '"api";r=0;t=1'} if isinstance(store, Hub) else {"Retry-After": 1}
    refused = refuse_for(web, store, 1, in_a_second)
    assert len(listed(f"{store.root}/d/a.txt", store.options)) == 1
    assert 1 <= len(refused) <= (2 if isinstance(store, Gcs) else 1)


def test_a_pause_holds_for_all_requests_and_may_be_a_date(web):
    store = Plain(web, {"a": b"a"})
    until = email.utils.formatdate(time.time() + 2, usegmt=True)
    refused = refuse_for(web, store, 0.9, {"Retry-After": until})
    assert fetch(Client(), *[f"{web.url}/a"] * 200) == [b"a"] * 200
    assert 1 <= len(refused) <= 64


def test_a_pause_does_not_lift_retry_seconds(web):
    url, options = f"{web.url}/a.txt", {"retry_seconds": 0.3}
    web.answer = lambda request: (503, {"Retry-After": 3600}, b"")
    with pytest.raises(hr.Unavailable, match="asks for a pause of 3600 s"):
        listed(url)
    assert len(web.requests) == 1
    web.answer = lambda request: (503, {"Retry-After": 0.1}, b"")
    with pytest.raises(hr.Unavailable, match=r"tried for 0\.3 s"):
        listed(url, options)


def test_a_long_failure_is_logged_with_its_url(web, monkeypatch, caplog):
    monkeypatch.setattr(remote_retries, "_NOTICE_SECONDS", 0.05)
    store = Plain(web, {"a": b"a"})
    web.answer = lambda request: store(request) if caplog.text else (503, {}, b"")
    assert fetch(Client(), f"{web.url}/a") == [b"a"]
    assert f"cannot read {web.url}/a at byte 0: HTTP 503" in caplog.text


@pytest.mark.parametrize(
    ("location", "sent"),
    [
        ("/b%7E%2Fc?d=UTF-8%27%27e%3B+f&Signature=g%2F%7E",) * 2,
        ("/a b?name=c d&Signature=%2F", "/a%20b?name=c%20d&Signature=%2F"),
        ("/é".encode().decode("latin-1"), "/%C3%A9"),
    ],
)
def test_a_redirect_is_followed_to_the_letter(web, location, sent):
    def answer(request):
        if request.path == "/a.txt":
            return 302, {"Location": location}, b""
        return as_file(request, b"a") if request.path == sent else (403, {}, b"")

    web.answer = answer
    assert content(*listed(f"{web.url}/a.txt")) == b"a"


@pytest.mark.usefixtures("long_attempts")
def test_a_failed_refresh_of_aws_credentials_is_tried_again(web, tmp_path, monkeypatch):
    # They expire so soon that each request needs new ones.
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
    keys = {"Version": 1, "AccessKeyId": "k", "SecretAccessKey": "s", "Expiration": f"{soon}"}
    (tmp_path / "keys").write_text(json.dumps(keys))
    script = tmp_path / "renew"
    script.write_text(f"cd {tmp_path}; rm fail-once 2>/dev/null && exit 1; cat keys")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {script}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    options = S3(web, {"a": b"a"}).options
    del options["key"], options["secret"]
    client = Client(options)
    for _ in range(2):
        (tmp_path / "fail-once").touch()
        assert fetch(client, "s3://bucket/a") == [b"a"]
        assert not (tmp_path / "fail-once").exists()
    os.remove(tmp_path / "keys")
    with pytest.raises(hr.Unavailable, match="the credentials cannot be refreshed"):
        listed("s3://bucket/a", options | {"retry_seconds": 0.2})
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    with pytest.raises(hr.PermissionDenied, match="Unable to locate credentials"):
        listed("s3://bucket/a", options)


def test_a_failed_refresh_of_google_credentials_is_tried_again(web, tmp_path):
    from google.oauth2.credentials import Credentials

    bucket = Gcs(web, {"a": b"a"})
    with WebServer(tmp_path) as tokens:
        granted = as_json({"access_token": "new", "expires_in": 3600})
        tokens.answer = lambda request: granted if tokens.requests[1:] else (502, {}, b"")
        names = {"client_id": "c", "client_secret": "s", "token_uri": tokens.url}
        options = bucket.options | {"token": Credentials(None, refresh_token="r", **names)}
        web.fault = {0: 401}.get
        assert fetch(Client(options), "gs://bucket/a") == [b"a"]
        assert len(tokens.requests) > 1 and web.requests[-1][1]["Authorization"] == "Bearer new"


def test_the_hub_is_read_at_the_commit_that_was_listed(hub):
    files = {f"text/{i} é.txt": b"%d\n" % i * 50_000 for i in range(3)}
    files |= {"a.parquet": parquet_of([1, 2]), "images/cat/1.png": png()}
    hub.commit(files)
    options = {"storage_options": hub.options}
    text = hr.text_lines(f"{hub.root}/text/*.txt", **options)
    assert hub.calls == ["revision", "tree"]
    table = hr.parquet(f"{hub.root}@main/a.parquet", **options)
    images = hr.image_folder(f"{hub.root}/images", **options)
    before = listed(f"{hub.root}/text", hub.options)
    hub.commit(files | {"text/0 é.txt": b"new\n", "a.parquet": b"", "images/cat/1.png": b""})
    after = listed(f"{hub.root}/text", hub.options)
    assert [file.path for file in after] == [f"{hub.root}/text/{i} é.txt" for i in range(3)]
    assert [a.version == b.version for a, b in zip(before, after, strict=True)] == [0, 1, 1]
    hub.calls.clear()
    samples = read(hr.mix([text.take(1), table, images], stop="all"), workers=1, lanes=1)
    assert {"0", str({"n": 2})} <= {*map(str, samples)} and str(png()) in str(samples)
    assert content(before[0], hub.options) == files["text/0 é.txt"]
    assert hub.calls == []


def test_the_hubs_revisions_pages_and_errors(hub):
    names = [f"{i}.txt" for i in range(7)]
    hub.commit(dict.fromkeys(names, b"x"), "refs/convert/parquet")
    commit = hub.branches["refs/convert/parquet"]
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", commit):
        root = f"{hub.root}@{revision}"
        for pattern in ("", "/*.txt", "/{0..6}.txt"):
            hub.calls.clear()
            paths = [file.path for file in listed(root + pattern, hub.options)]
            assert paths == [f"{root}/{name}" for name in names]
            assert hub.calls == ["revision"] * (revision != commit) + ["tree"] * 3
    for url, options, message in [
        (f"{hub.root}/d/b.txt", {}, r"b\.txt does not exist"),
        (f"{hub.root}/e/*", {}, "nothing matches"),
        (f"{hub.root}@other/*", {}, "the revision does not exist"),
        (f"{hub.root}/d", {"token": False}, "the repository does not exist, or needs a token"),
    ]:
        with pytest.raises(hr.NotFound, match=message):
            listed(url, hub.options | options)
    with pytest.raises(hr.InvalidArgument, match="OWNER/NAME"):
        listed("hf://datasets/me/*", hub.options)


@pytest.mark.parametrize("source", ["text_lines", "parquet", "image_folder", "mix"])
def test_the_lanes_of_a_worker_sit_out_an_outage_together(web, source, cluster):
    ending, data = {"parquet": ("pq", parquet_of([1])), "image_folder": ("png", png())}.get(
        source, ("txt", b"a\n")
    )
    (web.folder / "d").mkdir()
    for i in range(16):
        (web.folder / "d" / f"{i}.{ending}").write_bytes(data)
    options = {"storage_options": {"retry_seconds": 1}}
    if source == "mix":
        dataset = hr.mix([hr.text_lines(f"{web.url}/d/", **options) for _ in range(4)]).shuffle()
    else:
        dataset = getattr(hr, source)(f"{web.url}/d/", **options)
    cluster.start()
    for _ in range(2):
        cluster.add_worker("--threads", "1")
    web.fault, web.requests = lambda number: 503, []
    with pytest.raises(hr.Unavailable, match=rf"{web.url}/d/.*HTTP 503 .*tried for 1 s"):
        read(dataset, service=cluster.address, lanes=16)
    # Each of the two threads goes on trying with one file, and tries the others just once.
    attempts = collections.Counter(path for path, _ in web.requests)
    assert sum(count > 2 for count in attempts.values()) <= 2, attempts


def test_a_server_that_is_silent_is_waited_for_once(web):
    (web.folder / "a").write_bytes(b"a")
    web.fault = lambda number: ("stall", 0)
    client = Client({"retry_seconds": 1})
    for _ in range(5):
        with pytest.raises(hr.Unavailable, match="does not answer"):
            fetch(client, f"{web.url}/a")
    assert len(web.requests) < 5
    web.fault = lambda number: None
    wait_until(lambda: succeeds(client, f"{web.url}/a"))


def succeeds(client, url):
    try:
        return fetch(client, url) == [b"a"]
    except hr.Unavailable:
        return False
