"""CSV, TSV and plain text as spreadsheets and people write them."""

import math

import pytest
from support.data import gz

from formats.tables import same

ROWS = [{"id": 1, "name": "café, €", "price": 3.5}, {"id": 2, "name": 'a "b"\nc', "price": -0.25}]
CSV = 'id,name,price\n1,"café, €",3.50\n2,"a ""b""\nc",-0.25\n'
SEMICOLONS = 'id;name;price\n1;café, €;3,50\n2;"a ""b""\nc";-0,25\n'
TSV = 'id\tname\tprice\n1\tcafé, €\t3.50\n2\t"a ""b""\nc"\t-0.25\n'

SPELLINGS = {
    "plain.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("price\n", "price\r\n").replace("50\n", "50\r\n").replace("25\n", "25\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "blank-lines.csv": "\n" + CSV.replace("50\n", "50\n\n  \n") + "\n\n",
    "no-final-newline.csv": CSV.rstrip(),
    "utf-16.csv": CSV.encode("utf-16"),
    "windows-1252.csv": CSV.encode("cp1252"),
    "decimal-commas.csv": SEMICOLONS,
    "separator-line.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Prices of 2024\n" + CSV,
    "title-with-comma.csv": "Prices, 2024\n\n" + CSV,
    "padded-title.csv": "Prices, 2024;;\n;;\n" + SEMICOLONS,
    "comments.csv": "# Prices\n# from the shop, in euros\n" + CSV,
    "trailing-delimiter.csv": CSV.replace("price\n", "price,\n").replace("50\n", "50,\n").replace("25\n", "25,\n"),
    "tabs.tsv": TSV,
    "tabs-named.csv": TSV,
    "UPPER.CSV.GZ": gz(CSV.encode()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_rows(load, name):
    same(load({name: SPELLINGS[name]}), ROWS)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "8"], None),
        (["NA", "None", "null", "", " padded "], None),
        (["1", "NA"], None),
        (["NaN", "inf"], None),
        (["+4912345", "+3312345"], None),
        (["2019-04-25T12:57:54+02:00", "2019-04-25"], None),
        ([str(2**53 + 1), "0.5"], None),
        (["1e999", "1e-999", "1"], None),
        ([str(2**53 + 1), ""], [2**53 + 1, None]),
        ([str(2**64 - 59), "0"], [2**64 - 59, 0]),
        (
            ["1.5e-12", "0.1234567890123456", "1", "NaN", "-Infinity"],
            [1.5e-12, 0.1234567890123456, 1.0, math.nan, -math.inf],
        ),
        (["true", "FALSE", ""], [True, False, None]),
    ],
)
def test_a_cell_stays_text_unless_its_whole_column_is_plainly_something_else(load, cells, values):
    table = load({"a.csv": "id,x\n" + "".join(f"1,{cell}\n" for cell in cells)}, columns=["x"])
    same(table, [{"x": value} for value in values or cells])


def test_marks_that_may_set_off_thousands_stay_text(load):
    same(load({"a.csv": "a;b\n1.250;3,5\n"}), [{"a": "1.250", "b": 3.5}])
    same(load({"a.tsv": "a\tb\n1,250\t3.5\n"}), [{"a": "1,250", "b": 3.5}])


def test_a_late_text_cell_keeps_earlier_numbers_as_written(load):
    values = load({"a.csv": "x,y\n" + "1.50,padding\n" * 200_000 + "n/a,end\n"})["x"].to_pylist()
    assert values == ["1.50"] * 200_000 + ["n/a"]


def test_quoted_newlines_survive_in_a_large_file(load):
    texts = [f'line,\n"{number}"\n' * 5 for number in range(40_000)]
    body = "".join(f'{number},"{text.replace(chr(34), chr(34) * 2)}"\n' for number, text in enumerate(texts))
    assert load({"a.csv": "id,text\n" + body})["text"].to_pylist() == texts


def test_shards_share_one_schema(load, refusal):
    files = {"a.csv": "x,y\n7,\n", "b.csv": "", "c.csv": "x,y\n", "d.csv": "y,x\n0.5,007\n"}
    same(load(files), [{"x": "7", "y": None}, {"x": "007", "y": 0.5}])
    message = refusal({"a.csv": "x,y\n1.50,1\n", "b.csv": "x,y\n\nword,1\n"})
    assert "`a.csv` line 2" in message and "`b.csv` line 3" in message


def test_one_column_is_not_split_at_its_punctuation(load):
    texts = ["a;b", "c", "d|e", "f; g"]
    assert load({"a.csv": "\n".join(["text", *texts])})["text"].to_pylist() == texts


def test_an_unnamed_index_column_is_kept(load):
    same(load({"a.csv": ",text\n0,a\n1,b\n"}), [{"Unnamed: 0": 0, "text": "a"}, {"Unnamed: 0": 1, "text": "b"}])


def test_a_tsv_file_may_give_quotes_no_meaning(load):
    texts = ['"Hello" she said', '"open', '5" disk']
    assert load({"a.tsv": "text\tn\n" + "".join(f"{text}\t1\n" for text in texts)})["text"].to_pylist() == texts


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ('a,b,c\n"x\ny",2,3\n4,5', 4, "cut short"),
        ("a,b\n1,2\n3,4,5\n6,7\n", 3, "3 cells"),
        ("a,b\nx,y,z\nu,v,w\n", 2, "3 cells"),
        ('a,b\n1,2\n3,"open\n4,5\n', 3, "never closed"),
        ('a,b\n1,"x"y\n', 2, "closing quote"),
        ("1,2.5\n3,4\n", 1, "no header"),
        ("a,a\n1,2\n", 1, "twice"),
        ("a,b\n1,é\n".encode() + "2,é\n".encode("cp1252"), 3, "UTF-8"),
        ("a,b\n1,привет\n".encode("cp1251"), 2, "Windows-1252"),
    ],
)
def test_an_ambiguous_file_is_refused_by_line_and_cause(refusal, content, line, cause):
    message = refusal({"a.csv": content})
    assert f"`a.csv` line {line}:" in message and cause in message


def test_a_skipped_row_does_not_shape_the_types(load):
    same(load({"a.csv": "a,b\n1,2\nx,y,z\n3,4\nw"}, on_bad_row="skip"), [{"a": 1, "b": 2}, {"a": 3, "b": 4}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_line_of_text_is_a_row(load, encoding, end):
    lines = ['{"not": "json"}', "", " naïve, “quoted” ", "007"]
    assert load({"a.txt": end.join(lines).encode(encoding)})["text"].to_pylist() == lines


def test_binary_named_as_text_is_refused(refusal):
    assert "`a.txt` line 2" in refusal({"a.txt": b"text\nmore\0\0\0\0"})
