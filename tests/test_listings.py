"""A listing gives all the files, or raises."""

import io
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._storage import Client, list_files
from headrace._storage.tree import Disk, walk
from storage_servers import WebServer, fetch
from storage_services import S3, Gcs, as_file, as_html, as_json
from support import picture, read
from test_patterns import touch
from test_webdataset import archived

SIGN_IN = '<!DOCTYPE html><form><input type="password"><a href="help">Help</a></form>'


@pytest.fixture
def web(tmp_path):
    with WebServer(tmp_path) as server:
        yield server


@pytest.fixture(params=[S3, Gcs])
def bucket(request, web):
    return request.param(web, {})


def listed(pattern, options=None):
    return list_files("source", pattern, (".txt",), options)


def keys(bucket, pattern):
    """Also checks that each is read as it was listed."""
    files = listed(f"{bucket.root}/{pattern}", bucket.options)
    found = [file.path.removeprefix(f"{bucket.root}/") for file in files]
    client = vars(bucket).setdefault("client", Client(bucket.options))  # Connecting is slow.
    contents = fetch(client, *((file.path, file.size, file.version) for file in files))
    assert contents == [bucket.files[key] for key in found]
    return sorted(found)


def test_an_empty_object_does_not_hide_the_folder_that_it_marks(bucket):
    data = ["d/a.txt", "d/e/b.txt"]
    bucket.files |= {"d": b"", "d/": b"", "d/e": b"", "empty.txt": b""} | dict.fromkeys(data, b"x")
    assert keys(bucket, "d") == keys(bucket, "d/") == keys(bucket, "d/**/*.txt") == data
    assert keys(bucket, "d/e") == keys(bucket, "*/*/*.txt") == ["d/e/b.txt"]
    assert keys(bucket, "empty.txt") == ["empty.txt"]
    bucket.files["d"] = b"no marker"
    assert (keys(bucket, "d"), keys(bucket, "d/")) == (["d"], data)


def test_markers_are_seen_through_also_among_many_named_folders(bucket):
    data = [f"{i:02}/a.txt" for i in range(33)]
    bucket.files |= {key[:2]: b"" for key in data} | dict.fromkeys(data, b"x")
    assert keys(bucket, "{00..32}") == data


@pytest.mark.filterwarnings("ignore:there are 2 workers")
def test_a_marker_is_no_damaged_archive_or_table(web, service):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": [1]}), table)
    files = {"t/x.parquet": b"", "t/x.parquet/part-0.parquet": table.getvalue()}
    files |= {"w/x.tar": b"", "w/x.tar/0.tar": archived([("1.n", b"1")])}
    options = {"storage_options": S3(web, files).options}
    assert read(hr.parquet("s3://bucket/t/*", **options), service=service) == [{"n": 1}]
    assert len(read(hr.webdataset("s3://bucket/w/*", **options), service=service)) == 1


def test_keys_with_doubled_slashes_or_dots_are_in_their_folder(bucket):
    data = sorted(["d/a1.txt", "d//a2.txt", "d///a3.txt", "d/./b.txt", "d/../c.txt"])
    bucket.files |= {key: key.encode() for key in [*data, "d//e//f.txt", "/top.txt"]}
    assert keys(bucket, "d/*.txt") == keys(bucket, "d//*.txt") == data
    assert keys(bucket, "d") == keys(bucket, "d/**/*.txt") == sorted([*data, "d//e//f.txt"])
    assert keys(bucket, "d/a*") == [key for key in data if "a" in key]
    assert keys(bucket, "d//e/*") == keys(bucket, "d//e//f.txt") == ["d//e//f.txt"]
    assert keys(bucket, "*.txt") == ["/top.txt"]


def test_a_class_of_images_may_be_spelled_with_a_doubled_slash(web, service):
    image = io.BytesIO()
    picture(0, 4, 4).save(image, "PNG")
    names = ["d/cat/1.png", "d//cat/2.png", "d/dog//3.png"]
    files = dict.fromkeys(names, image.getvalue()) | {"d/cat": b""}
    dataset = hr.image_folder("s3://bucket/d", storage_options=S3(web, files).options)
    assert dataset.classes == ["cat", "dog"]
    assert [sample["label"] for sample in read(dataset, service=service)] == [0, 0, 1]


def test_any_keys_are_all_listed(bucket, web):
    rng = random.Random(0)
    for _ in range(40):
        folders = rng.choices(["a", "b", "é +%", ""], k=rng.randrange(4))
        bucket.files["/".join(["d", *folders, f"{rng.randrange(4)}.txt"])] = b"x"
        bucket.files.setdefault("/".join(["d", *folders]) + rng.choice(["", "/"]), b"")
    web.fault = lambda number: 503 if number % 7 == 3 else None
    assert keys(bucket, "d") == sorted(key for key, data in bucket.files.items() if data)


def test_a_page_of_a_bucket_that_is_missing_is_not_its_end(bucket, web):
    bucket.files |= {f"d/{i}.txt": b"x" for i in range(7)} | {"e/0.txt": b"x"}
    web.answer = lambda request: (404, {}, b"") if "oken=" in request.path else bucket(request)
    with pytest.raises(hr.DataError, match=r"cannot list .*/d"):
        keys(bucket, "*/*.txt")


def test_a_bucket_that_cuts_its_listing_short_is_refused(web):
    options = S3(web, {}).options
    web.answer = lambda request: (200, {}, b"<R><IsTruncated>true</IsTruncated></R>")
    with pytest.raises(hr.DataError, match="cuts the listing short"):
        listed("s3://bucket/*", options)


def test_s3_express_is_asked_only_for_folders(web):
    data = [f"d/train-{i:02}.txt" for i in range(33)]
    bucket = S3(web, dict.fromkeys([*data, "d/test.txt"], b"x"))
    bucket.root = "s3://bucket--euw1-az1--x-s3"
    bucket.options["config_kwargs"] = {"s3_disable_express_session_auth": True}
    bucket.options["anon"] = True
    del bucket.options["key"], bucket.options["secret"]
    assert keys(bucket, "d/train-*") == keys(bucket, "d/train-{00..32}.txt") == data


def serve_pages(web, pages):
    """All else is a file."""
    web.answer = lambda request: pages.get(request.path) or as_file(request, b"x")


def names(web, pattern):
    return [file.path.removeprefix(f"{web.url}/") for file in listed(f"{web.url}/{pattern}")]


@pytest.mark.parametrize(
    ("second", "link"),
    [
        ("/d/?x=2", '<a rel="next" href="?x=2">2</a>'),
        ("/d/page/2/", '<link href="page/2/" rel="next">'),
        ("/d/?page=2", "<a href=?page=2>2</a>"),
        ("/d/index2.html", '<a href = "index2.html"><b>Next page</b> &raquo;</a>'),
        ("/d/?k=1", None),
    ],
)
def test_an_index_is_read_to_its_last_page(web, second, link):
    headers = {} if link else {"Link": '</d/?k=1>; rel="next"'}
    pages = {
        "/d/": as_html(f'<a href="?C=N;O=D">Name</a><a href=1.txt>1</a>{link}', **headers),
        second: as_html('<a href="/d/2.txt">2</a><a rel="next" href="/d/?empty">&gt;</a>'),
        "/d/?empty": as_html('<a rel="next" href="?last">&gt;</a>'),
        "/d/?last": as_html('<a href="3.txt">3</a><a rel="next" href="/d/">again</a>'),
    }
    serve_pages(web, pages)
    assert names(web, "d/") == names(web, "d/*.txt") == ["d/1.txt", "d/2.txt", "d/3.txt"]
    for answer, error in [((404, {}, b""), hr.DataError), (as_html(SIGN_IN), hr.PermissionDenied)]:
        pages["/d/?last"] = answer
        with pytest.raises(error, match="cannot list"):
            names(web, "d/*.txt")


def test_an_index_is_followed_neither_for_ever_nor_to_another_server(web):
    web.answer = lambda request: as_html(f'<a rel="next" href="?n={len(web.requests)}">next</a>')
    with pytest.raises(hr.DataError, match="have no end"):
        names(web, "d/*")
    with WebServer(web.folder) as other:
        web.answer = lambda request: as_html(f'<a rel="next" href="{other.url}/d/">next</a>')
        with pytest.raises(hr.DataError, match="another server"):
            names(web, "d/*")
        assert not other.requests


def test_an_index_may_link_past_a_subfolder(web):
    pages = {"/d/": as_html('<a href="e/1.txt">1</a> <a href="docs/about.html">?</a>')}
    serve_pages(web, pages | {"/d/e/": as_html('<a href="1.txt">1</a>')})
    assert names(web, "d/") == ["d/e/1.txt"]


def test_the_links_to_subfolders_may_lack_their_slash(web):
    data = [f"d/{i:03}/1.txt" for i in range(70)]
    touch(web.folder, "d/LICENSE", *data)
    index = as_html("".join(f'<a href="{name}">x</a>' for name in os.listdir(web.folder / "d")))
    web.answer = lambda request: index if request.path == "/d/" else None
    assert names(web, "d/*/*.txt") == data


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((404, {}, b""), hr.NotFound),
        ((403, {}, b""), hr.PermissionDenied),
        (as_html(SIGN_IN), hr.PermissionDenied),
        ((302, {"Location": "/login/?to=b"}, b""), hr.PermissionDenied),
        ((302, {"Location": "/sso"}, b""), hr.PermissionDenied),
        (as_json([{"name": "2.txt"}]), hr.DataError),
    ],
)
def test_a_subfolder_that_cannot_be_listed_is_an_error(web, answer, error):
    touch(web.folder, "d/a/1.txt", "d/b/2.txt", "d/c/other/3.png")
    assert names(web, "d/*/*.txt") == ["d/a/1.txt", "d/b/2.txt"]
    pages = {"/d/b/": answer, "/login/?to=b": as_html(SIGN_IN), "/sso": as_html("<html>Wait")}
    web.answer = lambda request: pages.get(request.path)
    for pattern in ("d/", "d/*/*.txt", "d/**/*.txt"):
        with pytest.raises(error, match=r"cannot list .*/d/b"):
            names(web, pattern)
    with pytest.raises(error, match=r"cannot list .*/d/b"):
        hr.image_folder(f"{web.url}/d")


@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_sign_in_page_is_not_data(web, is_redirected):
    def answer(request):
        if is_redirected and request.path != "/login":
            return 302, {"Location": "/login"}, b""
        return as_file(request, SIGN_IN.encode(), **{"Content-Type": "text/html"})

    web.answer, url = answer, f"{web.url}/a.txt"
    error = hr.PermissionDenied if is_redirected else hr.DataError
    with pytest.raises(error, match=r"a\.txt.* web page"):
        listed(url)
    with pytest.raises(error, match=r"a\.txt.* web page"):
        list(Client().stream((url, None, ""), 0, None))
    web.answer = lambda request: as_html(SIGN_IN)
    with pytest.raises(hr.DataError, match=r"a\.txt is a web page"):
        list(Client().stream((url, None, ""), 7, None))


def test_html_is_data_where_its_name_or_its_content_says_so(web):
    contents = {"/a.html": SIGN_IN.encode(), "/export.php": b"a,b\n" * 1000}
    web.answer = lambda r: as_file(r, contents[r.path], **{"Content-Type": "text/html"})
    files = listed([web.url + path for path in contents])
    assert fetch(Client(), *((file.path, file.size, "") for file in files)) == [*contents.values()]


def test_a_local_subfolder_that_leads_nowhere_is_an_error(tmp_path):
    touch(tmp_path, "d/a/train/1.txt", "d/c/other/2.png")
    assert len(listed(tmp_path / "d/*/train/*.txt")) == 1
    for link in (tmp_path / "d/b", tmp_path / "d/c/train"):
        link.symlink_to("not mounted")
        for pattern in ("d", "d/*/train/*.txt", "d/**/*.txt"):
            with pytest.raises(hr.NotFound, match=f"{link}.* is gone, or is a link to nothing"):
                listed(tmp_path / pattern)
        link.unlink()


def test_a_local_subfolder_that_vanishes_is_an_error(tmp_path):
    (tmp_path / "a").mkdir()
    folders = walk(Disk(), [str(tmp_path)])
    next(folders)
    os.rmdir(tmp_path / "a")
    with pytest.raises(hr.NotFound, match="a is gone"):
        next(folders)
