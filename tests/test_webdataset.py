import gzip
import io
import random
import subprocess
import tarfile

import numpy as np
import pytest
import zstandard

import headrace as hr
from storage_servers import WebServer
from support import picture, read, run_script

SAMPLES = [{"__key__": f"{i:03}", "cls": b"%d" % i, "txt": b"x" * 20 * i} for i in range(60)]


def members_of(samples):
    return [(f"{s['__key__']}.{e}", s[e]) for s in samples for e in s if e != "__key__"]


def archived(members, **options):
    """A member's content is bytes, or one of tarfile's types and a link's target."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", **options) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.fixture
def source(tmp_path):
    def write(content, **options):
        path = tmp_path / "data.tar"
        path.write_bytes(content if isinstance(content, bytes) else archived(content))
        return hr.webdataset(path, **options)

    return write


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_by_the_first_dot_of_their_base_name(source, dialect):
    long = "földer " * 15 + "/v1.2/" + "n" * (80 if dialect == tarfile.USTAR_FORMAT else 300)
    members = [
        ("./a.b", (tarfile.DIRTYPE, "")),
        ("./a.b/1.JPG", b"image"),
        ("./a.b/._1.JPG", b"resource fork"),
        ("__MACOSX/a.b/1.JPG", b""),
        ("./a.b/.DS_Store", b""),
        ("__meta__/about.json", b""),
        ("README", b""),
        ("./a.b/1.seg.png", b""),
        (long + ".txt.gz", gzip.compress(b"raw", mtime=0)),
    ]
    assert read(source(archived(members, format=dialect))) == [
        {"__key__": "a.b/1", "jpg": b"image", "seg.png": b""},
        {"__key__": long, "txt.gz": gzip.compress(b"raw", mtime=0)},
    ]


def test_names_do_not_depend_on_the_locale(tmp_path):
    (tmp_path / "a.tar").write_bytes(archived([("e\u0301.a", b""), ("\xe9.a", b"")]))
    latin = archived([("\xe9.a", b"")], format=tarfile.GNU_FORMAT, encoding="latin-1")
    (tmp_path / "b.tar").write_bytes(latin)
    script = """
        import locale, sys
        import headrace as hr

        for name in "C", "C.UTF-8":
            locale.setlocale(locale.LC_ALL, name)
            with hr.Loader(hr.webdataset(sys.argv[1]), lanes=1) as loader:
                assert [s["__key__"] for s in loader] == ["e\\u0301", "\\xe9", "\\\\xe9"]
            print(name)
    """
    assert run_script(tmp_path, script, tmp_path).split() == ["C", "C.UTF-8"]


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
def test_sparse_files_read_whole(tmp_path, dialect):
    with (tmp_path / "0.bin").open("wb") as file:
        file.seek(100_000)
        file.write(b"middle")
        file.truncate(300_000)
    (tmp_path / "1.bin").write_bytes(b"next")
    command = ["tar", "--sparse", f"--format={dialect}", "-cf", "data.tar", "0.bin", "1.bin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    dataset = hr.webdataset(tmp_path / "data.tar", split_bytes=512)
    contents = [sample["bin"] for sample in read(dataset, lanes=1)]
    assert contents == [(tmp_path / "0.bin").read_bytes(), b"next"]


def test_samples_are_never_grouped_across_shards(tmp_path):
    (tmp_path / "0.tar").write_bytes(archived([("a.x", b"0")]))
    (tmp_path / "1.tgz").write_bytes(gzip.compress(archived([("a.y", b"1")])))
    (tmp_path / "2.tar").write_bytes(archived([]))
    (tmp_path / "3.tar.zst").write_bytes(zstandard.compress(archived([("a.z", b"3")])))
    expected = [{"x": b"0"}, {"y": b"1"}, {"z": b"3"}]
    assert read(hr.webdataset(tmp_path), lanes=1) == [{"__key__": "a"} | e for e in expected]


def test_archives_that_were_joined_end_to_end_lose_nothing(source):
    joined = archived(members_of(SAMPLES[:7])) + archived(members_of(SAMPLES[7:]))
    assert read(source(joined, split_bytes=1), lanes=1) == SAMPLES


def test_a_large_archive_is_cut_between_samples(source):
    dataset = source(members_of(SAMPLES), split_bytes=10_000)
    assert read(dataset, lanes=1) == SAMPLES
    spread = read(dataset, lanes=4)
    assert spread != SAMPLES
    assert sorted(spread, key=lambda sample: sample["__key__"]) == SAMPLES


def test_fields_keep_only_some_members(source):
    members = [*members_of(SAMPLES[:2]), ("001.jpg", (tarfile.SYMTYPE, "elsewhere"))]
    expected = [{"__key__": "000", "cls": b"0"}, {"__key__": "001", "cls": b"1"}]
    assert read(source(members, fields=[".CLS"])) == expected
    with pytest.raises(hr.DataError, match="'000' has none of the extensions in fields="):
        read(source(members, fields="jpeg"))
    with pytest.raises(ValueError, match="None for all"):
        source(members, fields=[])


@pytest.mark.parametrize(
    ("member", "words"),
    [
        (("030.TXT", b""), "two members with the extension 'txt'"),
        (("030.jpg", (tarfile.LNKTYPE, "029.txt")), "hard link.*--hard-dereference"),
        (("030.jpg", (tarfile.SYMTYPE, "029.txt")), "symbolic link.*--dereference"),
        (("030.jpg", b"x" * 1500), "max_record_bytes="),
    ],
)
def test_a_bad_sample_is_named_and_can_be_skipped(source, member, words):
    members = [*members_of(SAMPLES[:31]), member, *members_of(SAMPLES[31:])]
    dataset = source(members, max_record_bytes=2000)
    with pytest.raises(hr.DataError, match=r"data\.tar, sample 31 at byte .*" + words):
        read(dataset)
    assert read(dataset.skip_errors(max_fraction=0.1)) == SAMPLES[:30] + SAMPLES[31:]


def test_damage_is_an_error_even_with_skip_errors(source):
    whole = archived(members_of(SAMPLES))
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        boundary = archive.getmember("040.cls").offset
    packed = gzip.compress(whole)
    for content, words in [
        (whole[:boundary], "truncated: it has no end marker"),
        (whole[: boundary + 600], "truncated"),
        (whole[:boundary] + b"?" + whole[boundary + 1 :], f"byte {boundary}: .*damaged"),
        (packed[:-8] + bytes(4) + packed[-4:], "checksum"),
        (b"", "not a tar archive"),
        (b"name,label\n" * 100, "not a tar archive"),
    ]:
        with pytest.raises(hr.DataError, match=words):
            read(source(content, split_bytes=10_000).skip_errors(max_fraction=1))


def test_images_decode_into_batches(source):
    pictures, members = [picture(i, 20, 30) for i in range(3)], []
    for i, each in enumerate(pictures):
        each.save(file := io.BytesIO(), "PNG")
        members.append((f"{i}.png", file.getvalue()))
    (batch,) = read(source(members).decode_image("png").batch(3))
    assert batch["__key__"] == ["0", "1", "2"]
    np.testing.assert_array_equal(batch["png"], np.stack(pictures))


def scattered(order):
    members = members_of(SAMPLES)
    if order == "by extension":
        return sorted(members, key=lambda member: member[0].split(".")[1])
    if order == "one straggler":
        return members[1:] + members[:1]
    return random.Random(0).sample(members, len(members))


@pytest.mark.parametrize("order", ["by extension", "as a folder lists them"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_archive_that_is_not_sorted_is_refused_before_any_sample(tmp_path, order, compress):
    (tmp_path / "a.tar").write_bytes(compress(archived(scattered(order))))
    with WebServer(tmp_path) as server:
        for path in tmp_path / "a.tar", f"{server.url}/a.tar":
            with pytest.raises(hr.DataError, match=r"a\.tar, sample .*not sorted.*--sort=name"):
                next(iter(hr.Loader(hr.webdataset(path, index=False).skip_errors())))


@pytest.mark.parametrize("order", ["by extension", "one straggler"])
@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "split_bytes": 5000}])
def test_a_later_shard_that_is_not_sorted_is_refused_too(tmp_path, order, options):
    (tmp_path / "a.tar").write_bytes(archived(members_of(SAMPLES)))
    (tmp_path / "b.tar").write_bytes(archived(scattered(order)))
    with pytest.raises(hr.DataError, match=r"b\.tar, sample .*members of '000' do not lie"):
        read(hr.webdataset(tmp_path, **options).skip_errors(max_fraction=1))


def test_whole_samples_may_share_a_key(source):
    assert read(source(archived(members_of(SAMPLES)) * 2), lanes=1) == SAMPLES * 2


def test_a_field_may_be_the_first_of_several_extensions(source):
    members = [("0.jpg", b"a"), ("1.png", b"b"), ("2.png", b"c"), ("2.jpg", b"d")]
    members += [("3.jpg", b"e"), ("3.png", b"f")]
    assert read(source(members, fields=[".JPG;.png"]).batch(4)) == [
        {"__key__": [*"0123"], "jpg;png": [b"a", b"b", b"d", b"e"]}
    ]
    with pytest.raises(hr.InvalidArgument, match="'png' in both"):
        source(members, fields=["jpg;png", "png"])


def test_stages_take_several_extensions_too(source):
    members = []
    for name in "0.png", "1.webp":
        picture(0, 20, 30).save(file := io.BytesIO(), name[2:], lossless=True)
        members.append((name, file.getvalue()))
    field = "jpg;png;webp"
    (batch,) = read(source(members).decode_image(field).center_crop(field, (20, 30)).batch(2))
    np.testing.assert_array_equal(batch[field], np.stack([picture(0, 20, 30)] * 2))


def test_a_missing_member_is_filled_or_makes_a_bad_sample(source):
    members = [("0.jpg", b"x"), ("0.txt", b"a"), ("1.jpg", b"y"), ("2.jpg", b"z"), ("2.txt", b"c")]
    strict = source(members, fields=["jpg", "txt"])
    with pytest.raises(hr.DataError, match=r"sample 2 .*'1' lacks 'txt'.*fill="):
        read(strict)
    assert [batch["__key__"] for batch in read(strict.skip_errors().batch(2))] == [["0", "2"]]
    for fields, content in (None, b""), (["jpg", "txt"], None), (["txt"], b"\xff"):
        [batch] = read(source(members, fields=fields, fill={"txt": content}).batch(3))
        assert batch["txt"] == [b"a", content, b"c"]
    with pytest.raises(hr.InvalidArgument, match="fill names 'txt', but fields does not"):
        source(members, fields=["jpg"], fill={"txt": b""})
    with pytest.raises(hr.InvalidType, match="bytes or None"):
        source(members, fill={"txt": ""})
