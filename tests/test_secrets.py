"""The secrets of URLs and of storage_options stay out of all that is shown."""

import dataclasses
import random
import traceback
import urllib.error

import pytest

import headrace as hr
from headrace._base.paths import redact, redact_v1
from headrace._storage import list_files
from storage_servers import WebServer, s3_options
from support import picture, read

pytestmark = pytest.mark.filterwarnings("ignore:there are 2 workers")

SECRET = "".join(reversed("hsuhhsuh"))  # So that no line of a traceback has it.
SIGNED = f"https://{SECRET}@example.test/a/long/way/to/shard.tar?Signature={SECRET}"


def shown(error):
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:hush@host/a", "https://...@host/a"),
        ("see https://hush@host:80/a@b, line 2", "see https://...@host:80/a@b, line 2"),
        ("https://hush:x-oauth-basic@host", "https://...@host"),
        ("s3://key:hu/s?h@bucket/a", "s3://...@bucket/a"),
        ("https://host/a b?name=UTF-8''c d&sig=hush: 403", "https://host/a b?...: 403"),
        ("['http://a/b?hush', 'http://a/c?hush']", "['http://a/b?...', 'http://a/c?...']"),
        ("abfs://box@account/a?sv=1&sig=hush", "abfs://box@account/a?..."),
        ("with url: /a?X-Amz-Signature=hush (Caused by", "with url: /a?... (Caused by"),
    ],
)
def test_what_is_hidden(text, expected):
    assert redact(text) == redact(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "/data/me:x@y/a?b=c",
        "s3://bucket/00?.tar",
        "s3://bucket/a?versionId=7",
        "hf://datasets/me/set@main/a",
        "http://[::1]:80/a@b",
        "tcp://host:50, me@there",
        "why? Because",
    ],
)
def test_what_is_kept(text):
    assert redact(text) == redact_v1(text) == text


def test_no_password_or_query_is_too_odd_to_hide():
    rng = random.Random(0)

    def odd(characters):
        return "hush".join("".join(rng.choices(characters, k=rng.randrange(4))) for _ in range(3))

    for _ in range(3000):
        password, value = odd("x:/?#%+='\"").replace("://", ""), odd("x:/?#%&=@,()'\"")
        user = rng.choice(["", f"{odd('x%-')}@", f"me:x{password}@", "hush:a@hush@"])
        query = rng.choice(["", f"?k={value}"])
        url = f"{rng.choice(['http', 'https', 's3', 'ftp'])}://{user}host:80/a b.tar{query}"
        text = redact(f"cannot read {url}: it is gone")
        assert "hush" not in text and text.endswith(": it is gone"), url


@dataclasses.dataclass
class Shard:
    url: str


class Opaque(Exception):
    def __init__(self, shard):
        self.shard = shard

    def __str__(self):
        return f"no {self.shard}"


def fail(kind):
    def chained(url):
        try:
            raise ConnectionError(url)
        except ConnectionError as error:
            raise ValueError("the download failed") from error

    def noted(url):
        error = KeyError(url)
        error.add_note(f"while reading {url}")
        return error

    make = {
        "text": lambda url: ValueError(f"cannot get {url}"),
        "file name": lambda url: FileNotFoundError(2, "No such file", url),
        "cause": chained,
        "note": noted,
        "attribute": lambda url: urllib.error.URLError(f"no route to {url}"),
        "group": lambda url: ExceptionGroup("several", [OSError(url), ValueError(1)]),
        "object": lambda url: Opaque(Shard(url)),
    }[kind]

    def stage(url):
        raise make(url)

    return stage


@pytest.mark.parametrize(
    ("kind", "raised"),
    [
        ("text", ValueError),
        ("file name", FileNotFoundError),
        ("cause", ValueError),
        ("note", KeyError),
        ("attribute", urllib.error.URLError),
        ("group", ExceptionGroup),
        ("object", hr.DataError),
    ],
)
def test_an_exception_of_a_users_stage_loses_its_secrets(kind, raised, service, caplog):
    dataset = hr.from_indexable([SIGNED]).map(fail(kind))
    with pytest.raises(raised) as caught:
        read(dataset, service=service)
    assert read(dataset.skip_errors(1), service=service) == []
    assert "shard.tar?..." in shown(caught.value) and "map" in caplog.text
    assert SECRET[:4] not in shown(caught.value) + caplog.text


@pytest.mark.parametrize("split", [SIGNED, (SIGNED, 1), {"at": SIGNED.encode()}, Shard(SIGNED)])
def test_a_split_is_described_without_its_secrets(split, service):
    with pytest.raises(ZeroDivisionError, match="split") as caught:
        read(hr.from_splits([split], lambda _: 1 / 0), service=service)
    assert SECRET[:4] not in shown(caught.value)


def test_a_users_token_is_kept_out_of_sources_errors_and_servers_logs(cluster, tmp_path, caplog):
    (tmp_path / "d" / "cat").mkdir(parents=True)
    (tmp_path / "d" / "a.jsonl").write_text("1\noops\n")
    (tmp_path / "d" / "a.parquet").write_text("oops")
    (tmp_path / "d" / "cat" / "1.png").write_text("oops")
    picture(0, 4, 4).save(tmp_path / "d" / "cat" / "2.png")
    cluster.start()
    worker = cluster.add_worker()
    with WebServer(tmp_path) as web:
        root = f"{web.url}/d".replace("://", f"://{SECRET}@")
        with pytest.warns(RuntimeWarning, match="passed over") as warned:
            lines = hr.jsonl(root)
        texts = [str(warned[0].message), repr(list_files("source", f"{root}/a.jsonl", (), None))]
        for dataset in (lines, hr.image_folder(root).decode_image("image")):
            with pytest.raises(hr.DataError, match=r"://\.\.\.@") as caught:
                read(dataset, service=cluster.address)
            with cluster.loader(dataset.skip_errors()) as loader:
                assert len(list(loader)) == 1
                texts += [shown(caught.value), repr(dataset), repr(loader.stats())]
        for source, name in [(hr.parquet, "a.parquet"), (hr.csv, "gone"), (hr.image_folder, "e")]:
            with pytest.raises(hr.Error, match=name) as caught:
                source(f"{root}/{name}")
            texts.append(shown(caught.value))
    assert SECRET not in " ".join([*texts, caplog.text, worker.log])


def test_what_a_library_quotes_of_storage_options_is_left_out(tmp_path):
    with WebServer(tmp_path) as web:
        body = f"<Error><Code>InvalidAccessKeyId</Code><Message>{SECRET}?</Message></Error>"
        web.answer = lambda request: (403, {}, body.encode())
        for url, options in [
            ("s3://bucket/*", s3_options(web.url) | {"key": SECRET}),
            ("s3://bucket/*", s3_options(web.url) | {"token": f"{SECRET}\n{SECRET}"}),
            ("s3://bucket/*", s3_options(f"http://me:{SECRET}@{web.url[7:]} ")),
            ("gs://bucket/*", {"endpoint_url": web.url, "token": {"private_key": SECRET}}),
            (f"{web.url}/a", {"headers": {"X-Key": f"Bearer {SECRET}\n"}}),
            (f"{web.url}/a", {"client_kwargs": {"cookies": [SECRET]}}),
        ]:
            with pytest.raises(hr.Error) as caught:
                hr.jsonl(url, storage_options=options | {"retry_seconds": 0.1})
            assert SECRET not in shown(caught.value)
