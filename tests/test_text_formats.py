"""text_lines and jsonl, and what all text formats share."""

import gzip
import json
import math
import random

import pytest
import zstandard

import headrace as hr
from support import read

WORDS = ["café", "two words", "naïve", "end"]
TEXTS = {
    hr.text_lines: ("".join(f"{word}\n" for word in WORDS), WORDS),
    hr.jsonl: ("".join(f'{{"a": "{word}"}}\n' for word in WORDS), [{"a": w} for w in WORDS]),
    hr.csv: ("a,b\n" + "".join(f"{w},1\n" for w in WORDS), [{"a": w, "b": "1"} for w in WORDS]),
}
FORMS = {
    "clean": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "cr cr lf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n \n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32-le": lambda text: ("\ufeff" + text).encode("utf-32-le"),
    "utf-32-be": lambda text: ("\ufeff" + text).encode("utf-32-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "utf-16 in zstd": lambda text: zstandard.compress(text.encode("utf-16")),
}
each_source = pytest.mark.parametrize("source", TEXTS)


@pytest.fixture
def load(tmp_path):
    def load(source, content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(source(path, **options))

    return load


@each_source
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_files_read_as_clean_ones(load, source, form):
    text, expected = TEXTS[source]
    assert load(source, FORMS[form](text)) == expected


@pytest.mark.parametrize(
    ("source", "name"), [(hr.text_lines, "A.TXT"), (hr.jsonl, "A.JSONL"), (hr.csv, "A.CSV")]
)
def test_folders_with_spaces_accents_and_upper_case(tmp_path, source, name):
    text, expected = TEXTS[source]
    folder = tmp_path / "données d'été"
    folder.mkdir()
    (folder / name).write_text(text)
    assert read(source(folder)) == expected


@each_source
@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "mac_roman", "utf-16-le", "utf_16_be"])
def test_an_encoding_without_a_mark_must_be_named(load, source, encoding):
    text, expected = TEXTS[source]
    assert load(source, text.encode(encoding), encoding=encoding) == expected
    with pytest.raises(hr.DataError, match="encoding="):
        load(source, text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-16", "shift_jis", "euc_jp", "gb18030"])
def test_characters_may_span_chunks(load, encoding):
    lines = [f"{i}日本語" * 50 for i in range(700)]
    assert load(hr.text_lines, "\n".join(lines).encode(encoding), encoding=encoding) == lines


def test_damage_in_an_encoding_is_an_error(load):
    with pytest.raises(hr.DataError, match="truncated within a character"):
        load(hr.text_lines, "one\ntwo\n".encode("utf-16")[:-1])
    with pytest.raises(hr.DataError, match=r"line 301 .*not valid cp1252"):
        load(hr.text_lines, b"line\n" * 300 + b"\x81\n", encoding="cp1252")


@each_source
@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"\r\n\r\n"])
def test_a_file_may_be_empty(load, source, content):
    assert load(source, content) == []


@each_source
def test_a_long_record_names_its_limit(load, source):
    text = f'"a"\n"{"x" * 500_000}"\n'
    assert len(str(load(source, text)[-1])) >= 500_000
    with pytest.raises(hr.DataError, match=r"line 2 at byte 4: .*max_record_bytes="):
        load(source, text, max_record_bytes=1000)


def test_blank_lines_can_be_kept(load):
    assert load(hr.text_lines, "a\r\n\r\n b \n \n", keep_blank=True) == ["a", "", " b ", " "]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_stray_cr_does_not_end_a_line(load, end):
    for lines in ["first", "second\rstill", "third"], ["first\rstill", "second", "third"]:
        assert load(hr.text_lines, end.join(lines) + end) == lines
    assert load(hr.jsonl, f'{{"a":\r1}}{end}2{end}') == [{"a": 1}, 2]
    assert load(hr.csv, f"a,b{end}1,x\ry{end}") == [{"a": "1", "b": "x\ry"}]
    late = ["line"] * 1000 + ["a\rb\rc"] * 1000
    assert load(hr.text_lines, end.join(late)) == late


def test_line_ends_that_are_in_doubt_must_be_named(load):
    text = "a\rb\rc\nd\n"
    with pytest.raises(hr.DataError, match=r"2 LF and 2 CR .*line_ends='any'.*line_ends='lf'"):
        load(hr.text_lines, text)
    assert load(hr.text_lines, text, line_ends="any") == [*"abcd"]
    assert load(hr.text_lines, text, line_ends="lf") == ["a\rb\rc", "d"]


def test_line_ends_within_quotes_do_not_count(load):
    assert load(hr.csv, 'a,b\r1,"x\n\n\ny"\r') == [{"a": "1", "b": "x\n\n\ny"}]
    assert load(hr.csv, 'a,b\n1,"x\r\ry\rz\r."\n') == [{"a": "1", "b": "x\r\ry\rz\r."}]


def random_json(rng, depth=0):
    text = "".join(rng.choices('ab "\\/\n\t\0é\u2028😀', k=rng.randrange(6)))
    leaves = [None, True, False, text, rng.randint(-(2**63), 2**63 - 1), rng.randrange(9), 1.0]
    leaves += [rng.gauss() * 10.0 ** rng.randint(-300, 300), math.nan, math.inf, -math.inf, "NaN"]
    if depth == 4 or rng.random() < 0.5:
        return rng.choice(leaves)
    items = [random_json(rng, depth + 1) for _ in range(rng.randrange(5))]
    return items if rng.random() < 0.5 else {f"{text}{i}": item for i, item in enumerate(items)}


def test_json_reads_as_python_reads_it(load):
    rng = random.Random(0)
    lines = [json.dumps(random_json(rng), ensure_ascii=i % 2 == 0) for i in range(1000)]
    many_keys = ", ".join(f'"k{i % 30}": {i}' for i in range(50))
    lines += ['{"a": 1, "b": 2, "a": 3}', f"{{{many_keys}}}", "[1e999, -1e999, -0.0, 1E2, 1e-999]"]
    # As text, so that 1, 1.0 and True differ, and NaN equals itself.
    assert [*map(repr, load(hr.jsonl, "\n".join(lines)))] == [repr(json.loads(x)) for x in lines]


def test_large_integers_are_exact_or_refused(load):
    alone, (_, beside_nan) = load(hr.jsonl, f"{2**64 - 1}\n[NaN, {2**63}]\n")
    assert (int(alone), int(beside_nan)) == (2**64 - 1, 2**63)
    for number in (2**64, -(2**63) - 1):
        line = f'{{"id": {number}, "a": 1}}\n'
        assert load(hr.jsonl, line, fields=["a"]) == [{"a": 1}]
        with pytest.raises(hr.DataError, match=f"'{number}' does not fit 64 bits"):
            load(hr.jsonl, line)


def test_fields_keep_keys_in_their_order(load):
    [sample] = load(hr.jsonl, '{"a": 1, "b": 2, "c": 3}', fields=["c", "a"])
    assert list(sample.items()) == [("c", 3), ("a", 1)]


def test_joined_files_may_each_have_a_mark(load):
    assert load(hr.jsonl, "1\n".encode("utf-8-sig") * 2) == [1, 1]


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("{'a': 1}", {}, "not valid JSON"),
        ('{"a": 1} {"a": 2}', {}, "not valid JSON"),
        ('{"a": 01}', {}, "not valid JSON"),
        ('{"a": "\\ud83d"}', {}, "lone surrogate"),
        ('{"a": "\\ude00"}', {}, "lone surrogate"),
        ('{"b": 1}', {"fields": ["a"]}, "lacks the key 'a'"),
        ("[1]", {"fields": ["a"]}, "not a JSON object"),
        ('{"a": [[1]]}', {"max_depth": 2}, "max_depth="),
        pytest.param("[" * 100_000 + "]" * 100_000, {}, "max_depth=", id="deep"),
    ],
)
def test_a_bad_line_is_named_and_can_be_skipped(tmp_path, line, options, words):
    path = tmp_path / "data.jsonl"
    path.write_text(f'{{"a": [1]}}\n\n{line}\n{{"a": 2}}\n')
    dataset = hr.jsonl(path, **options)
    with pytest.raises(hr.DataError, match=rf"data.jsonl, line 3 at byte 12: .*{words}"):
        read(dataset)
    assert read(dataset.skip_errors(max_fraction=1)) == [{"a": [1]}, {"a": 2}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\n{"a": "cut', "line 2 at byte 9: the file seems truncated"),
        ('{"a": 1}\n{"a": "cut\\u00', "line 2 at byte 9: the file seems truncated"),
        (json.dumps([{"a": 1}, {"a": 2}]), "one JSON array"),
        (json.dumps([{"a": 1}, {"a": 2}], indent=2), "spread over several lines"),
        (json.dumps({"a": [1, 2]}, indent=0), "spread over several lines"),
        ('[{"a": 1},\n{"a": 2}]\n', "spread over several lines"),
    ],
)
def test_a_file_that_is_cut_or_is_plain_json_cannot_be_skipped(tmp_path, text, words):
    path = tmp_path / "data.jsonl"
    path.write_text(text)
    with pytest.raises(hr.DataError, match=words):
        read(hr.jsonl(path).skip_errors(max_fraction=1))


def test_lines_may_be_arrays(tmp_path):
    (tmp_path / "1.jsonl").write_text("[1]\n")
    (tmp_path / "2.json").write_text("[2]\n[3]")
    assert sorted(read(hr.jsonl(tmp_path))) == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (hr.text_lines, {"encoding": "klingon"}, "encoding must be"),
        (hr.jsonl, {"fields": "a"}, "a list of strings"),
        (hr.jsonl, {"fields": ["a", "a"]}, "none twice"),
        (hr.jsonl, {"max_depth": 65}, "at most 64"),
        (hr.csv, {"types": {"a": list}}, "int, float, bool or str"),
        (hr.csv, {"types": {"a": int}, "fill": {"a": 0.5}}, "an integer"),
        (hr.csv, {"fill": {"a": 0}}, "types="),
        (hr.csv, {"types": {"a": "int8"}, "fill": {"a": 200}}, r"fill\['a'\].* fits int8"),
        (hr.csv, {"types": {"a": complex}}, "such as float32"),
        (hr.csv, {"missing": "NA"}, "a list of strings"),
        (hr.text_lines, {"line_ends": "\n"}, "'auto', 'lf', 'any'"),
        (hr.csv, {"delimiter": "::"}, "one ASCII character"),
        (hr.csv, {"decimal": ";"}, "decimal must be"),
    ],
)
def test_bad_options_are_refused(load, source, options, words):
    with pytest.raises((hr.InvalidArgument, hr.InvalidType), match=words):
        load(source, "a\n", **options)
