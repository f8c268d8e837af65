import csv
import io
import math
import random

import numpy as np
import pytest

import headrace as hr
from support import read

TABLE = "zip,town,price\n01234,Aach,1.5\n99999,Zell am See,2\n"
ROWS = list(csv.DictReader(io.StringIO(TABLE)))


@pytest.fixture
def table(tmp_path):
    def table(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return hr.csv(path, **options)

    return table


def test_random_tables_read_as_python_reads_them(tmp_path):
    rng = random.Random(0)
    expected = []
    for number in range(150):
        names = [f"name {i}" for i in range(rng.randint(2, 6))]
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        dialect = {"delimiter": rng.choice(",;\t|"), "quoting": quoting}
        path = tmp_path / f"{number:03}.csv"
        with path.open("w", newline="") as file:
            writer = csv.writer(file, **dialect)
            writer.writerow(names)
            for _ in range(rng.randrange(60)):
                cells = ["".join(rng.choices('a0é ,;\t|"\n\r', k=rng.randrange(6))) for _ in names]
                cells[rng.randrange(len(cells))] += "x"
                writer.writerow(cells)
        with path.open(newline="") as file:
            expected += csv.DictReader(file, **dialect)
    assert read(hr.csv(tmp_path), lanes=1) == expected


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", "|"),
        TABLE.replace(",", ", "),
        TABLE.replace(",", ", ").replace("Aach", '"Aach"'),
        "sep=;\r\n" + TABLE.replace(",", ";"),
        '"sep=:"\n' + TABLE.replace(",", ":"),
        "Prices in May\n" + TABLE,
        "Prices\n\n" + TABLE,
        "Prices,,\n,,\n" + TABLE,
        "# made by hand\n# in May\n" + TABLE,
        "Prices, in euros\n" + TABLE.replace(",", ";"),
        TABLE.replace("\n", "\n,,\n"),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("5\n", "5,\n").replace("2\n", "2,\n"),
        TABLE.replace("town", " town "),
    ],
)
def test_ordinary_tables_read_as_clean_ones(table, text):
    assert read(table(text)) == ROWS


def test_decimal_commas_are_no_delimiters(table):
    text = "a;b, net\n1,5;2\n2,5;3\n"
    with pytest.raises(hr.DataError, match="pass delimiter="):
        read(table(text))
    assert read(table(text, delimiter=";"))[0] == {"a": "1,5", "b, net": "2"}
    assert read(table("a;b\n1,5;2,5\n", types={"a": float}, decimal=",")) == [
        {"a": 1.5, "b": "2,5"}
    ]


def test_cuts_respect_quoted_newlines(table):
    rows = [{"id": i, "note": f"see\n{i},below"} for i in range(500)]
    text = "A title\nid,note\n" + "".join(f'{row["id"]},"{row["note"]}"\n' for row in rows)
    dataset = table(text, types={"id": int}, split_bytes=1000)
    assert read(dataset, lanes=1) == rows
    in_turns = read(dataset)
    assert in_turns != rows
    assert sorted(in_turns, key=lambda row: row["id"]) == rows


def test_one_column(table):
    cells = ["good", "so; so", "a, b", "", "fine"]
    text = 'text\ngood\nso; so\n"a, b"\n""\n\nfine\n'
    assert read(table(text)) == [{"text": cell} for cell in cells]


def test_a_doubtful_title_needs_skip_rows(table):
    text = "tags\na|b\nc|d\n"
    with pytest.raises(hr.DataError, match=r"line 2; pass skip_rows=1 .* or skip_rows=0"):
        read(table(text))
    assert read(table(text, skip_rows=0)) == [{"tags": "a|b"}, {"tags": "c|d"}]
    assert read(table(text, skip_rows=1)) == [{"a": "c", "b": "d"}]

    text = 'Exported,"today\n\n' + TABLE
    assert read(table(text, skip_rows=2)) == ROWS
    with pytest.raises(hr.DataError, match="skip_rows="):
        read(table(text.replace('"', "")))


def test_a_title_that_holds_the_delimiter_is_not_taken_for_the_header(table):
    text = "Shops, May 2024\n\nzip,sales\n01234,5\n"
    with pytest.raises(hr.DataError, match="line 3; pass skip_rows=2"):
        read(table(text))
    assert read(table(text, skip_rows=2)) == [{"zip": "01234", "sales": "5"}]


@pytest.mark.parametrize("delimiter", ";\t")
def test_two_delimiters_that_fit_every_row_need_a_choice(table, delimiter):
    text = "Name, first;Price, EUR\nDoe, J;2,5\n".replace(";", delimiter)
    with pytest.raises(hr.DataError, match="could separate its cells; pass delimiter="):
        read(table(text))
    assert read(table(text, delimiter=delimiter)) == [
        {"Name, first": "Doe, J", "Price, EUR": "2,5"}
    ]


@pytest.mark.parametrize("header", ["\ufeffa,b", '\ufeff"a","b"', ",a", "a ,b"])
def test_the_header_of_a_joined_file_is_no_row(table, header):
    with pytest.raises(hr.DataError, match=r"line 3 .*repeats the header"):
        read(table(f"{header}\n1,2\n" * 2))


def test_names_and_fields(table):
    assert read(table("1;2;3\n", names=["a", "b", "c"], fields=["c", "a"])) == [
        {"c": "3", "a": "1"}
    ]
    assert read(table("a,a\n1,2\n", names=["a", "b"], skip_rows=1)) == [{"a": "1", "b": "2"}]
    assert read(table("a,a,b\n1,2,3\n", fields=["b"])) == [{"b": "3"}]
    assert read(table(",a\nx,y\nz,w\n"))[0] == {"column_1": "x", "a": "y"}


def test_types_and_empty_cells(table):
    text = "i,f,b,s,t\n-7.0, 1e3 ,TRUE,007,\n,,,,x\n"
    types = {"i": int, "f": float, "b": bool, "s": str}
    fill = {"i": -1, "f": math.nan, "b": False, "s": "none"}
    assert repr(read(table(text, types=types, fill=fill))) == repr(
        [{"i": -7, "f": 1000.0, "b": True, "s": "007", "t": ""}, fill | {"t": "x"}]
    )
    [batch] = read(table(text, types=types, fill=fill).batch(2))
    assert [batch[name].dtype.name for name in "ifb"] == ["int64", "float64", "bool"]
    halves = table("a;b\n;x\n", types={"a": float}, fill={"a": 0.5}, decimal=",")
    assert read(halves) == [{"a": 0.5, "b": "x"}]


def test_quotation_marks_can_be_ordinary(table):
    text = 'a\tb\n"Hi" he said\t5"\n"open\t2\n'
    assert read(table(text, quoted=False)) == [
        {"a": '"Hi" he said', "b": '5"'},
        {"a": '"open', "b": "2"},
    ]


@pytest.mark.parametrize(
    ("row", "kind", "words"),
    [
        ("1.5,x", int, "column 'a': '1.5' is not an int"),
        ("1.000,x", int, "'1.000' is not an int"),
        (f"{2**63},x", int, "is not an int of at most 64 bits"),
        ('"1,5",x', float, "column 'a': '1,5' is not a float; .* decimal=','"),
        ("N/A,x", float, "'N/A' is not a float"),
        ("maybe,x", bool, "'maybe' is not a bool"),
        (",x", int, "column 'a': the cell is empty; fill="),
        ("1", str, "has 1 cell, but the header on line 1 has 2"),
        ("1,x,y", str, "has 3 cells"),
        ("1,x,", str, "has 3 cells"),
        ('"1"2,x', str, "quoted=False"),
        ("a,b", str, "repeats the header"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(table, row, kind, words):
    dataset = table(f'a,b\n1,"two\nlines"\n{row}\n1,last\n', types={"a": kind})
    with pytest.raises(hr.DataError, match=rf"table.csv, line 4 at byte 18: .*{words}"):
        read(dataset)
    assert [row["b"] for row in read(dataset.skip_errors(max_fraction=1))] == ["two\nlines", "last"]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ('a,b\n1,2\n3,"open\n4,5\n', {}, "line 3 at byte 8: a quotation mark is still open"),
        ("a,b,c\n1,2,3\n4,5", {}, "line 3 at byte 12: the file seems truncated"),
        ("a,a\n1,2\n", {}, "has 'a' twice"),
        ("a,b\n1,2\n", {"types": {"c": int}}, "no column 'c', only 'a', 'b'"),
        ("a,b\n1,2\n", {"fields": ["c"]}, "no column 'c'"),
    ],
)
def test_faults_of_the_whole_file_cannot_be_skipped(table, text, options, words):
    with pytest.raises(hr.DataError, match=words):
        read(table(text, **options).skip_errors(max_fraction=1))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2.5,0\n4.5,5.5,1\n",
        "1,5;2,5\n4,5;5,5\n7;8\n",
        "0,1,2\n3,4,5\n",
        "0\t1\n1\t0\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
        "1,a good film\n0,a bad one\n",
        "NA,?,1\n2,3,4\n",
        "2019,2020\n2001,2002\n",
        "7\n8\n",
        "1,2\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_the_header(table, text):
    first = text.splitlines()[0]
    delimiter = ";" if ";" in first else "\t" if "\t" in first else ","
    cells = first.split(delimiter)
    with pytest.raises(hr.DataError, match=r"looks like data.* names=.* skip_rows=0"):
        read(table(text).skip_errors(max_fraction=1))
    with pytest.raises(hr.DataError, match=r"looks like data.* names="):
        read(table("A title\n" + text, skip_rows=1))
    names = [*"abc"][: len(cells)]
    rows = read(table(text, names=names))
    assert (len(rows), [*rows[0].values()]) == (text.count("\n"), cells)
    for options in {"skip_rows": 0}, {"fields": cells}:
        assert read(table(text, **options)) == [
            *csv.DictReader(io.StringIO(text), delimiter=delimiter)
        ]


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nPeru,1.5,2\n",
        "id,1,2\n7,1,2\n",
        "0,1,2\n0.5,0.25,1e-3\n",
        "1,2\nyes,no\n",
        "inf,nan\n1,2\n",
    ],
)
def test_a_header_may_have_numbers(table, text):
    assert read(table(text)) == [*csv.DictReader(io.StringIO(text))]


def test_the_header_of_a_frame_without_names_is_one(table):
    assert read(table(",0,1\n0,5,6\n")) == [{"column_1": "0", "0": "5", "1": "6"}]


@pytest.mark.parametrize("delimiter", ";|,")
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_single_column_is_not_taken_for_a_title_and_a_table(table, delimiter, gap):
    cells = [f"good{delimiter}cheap", f"bad{delimiter}slow", f"fine{delimiter}ok"]
    text = gap.join(["review text", *cells]) + "\n"
    with pytest.raises(hr.DataError, match="skip_rows=0 if the first row is"):
        read(table(text))
    if delimiter == ",":
        with pytest.raises(hr.DataError, match=r"one column, pass delimiter='\\t'"):
            read(table(text, skip_rows=0))
    options = {"delimiter": "\t"} if delimiter == "," else {"skip_rows": 0}
    assert read(table(text, **options)) == [{"review text": cell} for cell in cells]
    assert read(table(text, fields=["good"])) == [{"good": "bad"}, {"good": "fine"}]


def test_a_tsv_file_of_one_column_keeps_its_commas(tmp_path):
    (tmp_path / "a.tsv").write_text("text\nWell, yes\nno\nmaybe\n")
    assert [row["text"] for row in read(hr.csv(tmp_path))] == ["Well, yes", "no", "maybe"]


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("last", ['it ends "', 'it "ends', 'it ends"'])
@pytest.mark.parametrize("before", [0, 2000])
def test_stray_quotation_marks_do_not_join_rows(table, delimiter, last, before):
    texts = ["plain"] * before + ['" it begins', "plain", last, "plain"]
    text = f"text{delimiter}label\n" + "".join(f"{cell}{delimiter}1\n" for cell in texts)
    with pytest.raises(hr.DataError, match=rf"line {before + 2} .*quoted=False.*quoted=True"):
        read(table(text).skip_errors(max_fraction=1))
    assert [row["text"] for row in read(table(text, quoted=False))] == texts


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("text,label\n", {"quoted": True}),
        ('"text","label"\n', {}),
        ('text,label\n"so, so",0\n', {}),
        ('text,label\n"5"" wide",0\n', {}),
    ],
)
def test_a_writer_that_quotes_may_have_cells_that_look_like_rows(table, start, options):
    rows = read(table(start + '"Dear Ann,\nthanks",ok\n', **options))
    assert rows[-1] == {"text": "Dear Ann,\nthanks", "label": "ok"}


@pytest.mark.parametrize("row", ['"Dear Ann,\nthanks",1', '7,"Hello\nthanks, Ann"'])
def test_lines_that_lack_their_rows_number_are_one_cell(table, row):
    assert len(read(table(f"a,b\n{row}\nplain,plain\n"))) == 2


def test_unnamed_last_columns_are_kept_if_they_have_a_value(table):
    text = "label,text,,\n" + "ok,hello,,\n" * 1000 + "bad,one,two,\nok,short\n"
    rows = read(table(text))
    assert len(rows) == 1002
    assert {tuple(row) for row in rows} == {("label", "text", "column_3", "column_4")}
    assert [[*row.values()] for row in rows[-2:]] == [
        ["bad", "one", "two", ""],
        ["ok", "short", "", ""],
    ]
    assert read(table(text, fields=["text"]))[-2] == {"text": "one"}


def test_a_late_value_in_an_unnamed_column_is_not_dropped(table):
    text = "label,text,\n" + f"ok,{'x' * 1000},\n" * 1100 + "bad,one,two\n"
    with pytest.raises(hr.DataError, match=r"line 1102 .*column 3, which has no name.*fields="):
        read(table(text))
    assert read(table(text, fields=["column_3"]))[-1] == {"column_3": "two"}


@pytest.mark.parametrize("word", ["NA", "n/a", "#N/A", "<NA>", "NULL", "None", "\\N", " NA "])
def test_words_for_missing_values_are_filled_but_not_in_text(table, word):
    types, fill = {"i": int, "f": float, "b": bool}, {"i": -1, "f": 0.5, "b": False}
    text = f"i,f,b,s\n{word},{word},{word},{word}\n"
    assert read(table(text, types=types, fill=fill | {"s": "x"})) == [fill | {"s": word}]
    with pytest.raises(hr.DataError, match="but a missing value; fill="):
        read(table(text, types=types))


def test_further_words_for_missing_values(table):
    text = "a,b,s,t\n-999,NaN,?,?\n?,1,x,x\n"
    options = {"types": {"a": int, "b": float}, "fill": {"a": 0, "b": 0, "s": "none"}}
    assert read(table(text, missing=["?", "-999", "NaN"], **options)) == [
        {"a": 0, "b": 0.0, "s": "none", "t": "?"},
        {"a": 0, "b": 1.0, "s": "x", "t": "x"},
    ]
    with pytest.raises(hr.DataError, match=r"'\?' is not an int.*missing="):
        read(table(text, **options))


def test_numpy_types_hold_their_whole_range_and_no_more(table):
    integers = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for dtype in [*integers, np.dtype("float16"), np.dtype("float32")]:
        is_float = dtype.kind == "f"
        limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
        low, high = map(float if is_float else int, (limits.min, limits.max))
        good = [low, high, 0.1 if is_float else 1]
        bad = [2 * low - 1, 2 * high if is_float else high + 1]
        text = "x,y\n" + "".join(f"{value},a\n" for value in [*good, *bad, ""])
        dataset = table(text, types={"x": dtype.type}, fill={"x": 7})
        [batch] = read(dataset.skip_errors(max_fraction=1).batch(8))
        np.testing.assert_array_equal(batch["x"], np.array([*good, 7], dtype), strict=True)
