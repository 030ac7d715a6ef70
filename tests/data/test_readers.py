import csv
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data.loading import load_data
from i2_hf.data.readers import streams

ROWS = [
    {"id": "007", "question": 'Who said "hello, world";\nand when?', "answer": "None"},
    {"id": "008", "question": "Who sang “Halo”?", "answer": "Beyoncé"},
    {"id": "009", "question": "Which agent?", "answer": "007"},
]


def delimited(rows, delimiter=",", newline="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(
        [rows[0], *(r.values() for r in rows)]
    )
    return text.getvalue()


def lines(rows, newline="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + newline for row in rows)


def workbook(rows, above=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet()
    for cells in (*above, list(rows[0]), *(list(row.values()) for row in rows)):
        sheet.append(cells)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def read(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data(folder / name, ["train"], **options).examples


FILES = {
    "clean.csv": delimited(ROWS),
    "semicolons.csv": "sep=;\r\n" + delimited(ROWS, ";", "\r\n"),
    "bom.CSV": delimited(ROWS).encode("utf-8-sig"),
    "windows.csv": delimited(ROWS).replace("\n", "\r\n").encode("cp1252"),
    "titled.csv": "Quiz, week 3; final\n\nQuestions\n,,\n" + delimited(ROWS) + ",,\n\n",
    "joined.csv": delimited(ROWS[:1]) + delimited(ROWS[1:]),
    "utf16.tsv": delimited(ROWS, "\t").encode("utf-16"),
    "no-bom.tsv": delimited(ROWS, "\t").encode("utf-16-be"),
    "packed.csv.gz": gzip.compress(delimited(ROWS).encode()),
    "clean.jsonl": lines(ROWS),
    "gaps.jsonl": ("\r\n" + lines(ROWS, "\r\n \r\n")).encode("utf-8-sig"),
    "utf16.jsonl.gz": gzip.compress(lines(ROWS).encode("utf-16")),
    "lines.json": lines(ROWS),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "titled.xlsx": workbook(ROWS, above=[["Quiz"], []]),
    "packed.xlsx.gz": gzip.compress(workbook(ROWS)),
    "clean.parquet": parquet(ROWS),
    "packed.parquet.gz": gzip.compress(parquet(ROWS)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name):
    examples = read(tmp_path, name, FILES[name])
    assert [example.row for example in examples] == ROWS
    assert [example.references for example in examples] == [("None",), ("Beyoncé",), ("007",)]


words = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc"], include_characters='\n\t",;|'), min_size=1
)
cells = words.map(lambda text: f"x{text}x")


@given(
    st.lists(st.builds(lambda q, a: {"question": q, "answer": a}, cells, cells), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_survives_csv_and_json_lines(tmp_path_factory, rows, delimiter, encoding):
    for name, text in (("any.csv", delimited(rows, delimiter)), ("any.jsonl", lines(rows))):
        assert [e.row for e in read(tmp_path_factory.getbasetemp(), name, text.encode(encoding))] == rows


@given(st.binary(max_size=60), st.sampled_from(sorted(FILES)), st.integers(0, 200))
def test_damage_gives_rows_or_a_clear_error(tmp_path_factory, noise, name, at):
    content = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    try:
        examples = read(tmp_path_factory.getbasetemp(), name, content[:at] + noise + content[at + 9 :])
    except ValueError as error:
        assert name in str(error)
    else:
        assert examples


def test_rows_that_cross_the_readers_chunks(tmp_path):
    rows = [{"question": f"{n} " + "é" * (n * 997 % 9000), "answer": True} for n in range(1, 100)]
    for text in (json.dumps(rows), json.dumps(rows, indent=1), lines(rows)):
        assert [example.row for example in read(tmp_path, "long.json", text)] == rows


def test_a_tsv_cell_may_start_with_a_quote(tmp_path):
    assert read(tmp_path, "a.tsv", 'question\tanswer\n"Emma" is by?\tAusten\n')[0].question == '"Emma" is by?'


def test_a_workbooks_numbers_read_as_the_sheet_shows_them(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    for value, style in ((7, "000"), (0.25, "0%"), (1000.0, "General")):
        book.active.append(["?", value])
        book.active.cell(book.active.max_row, 2).number_format = style
    book.save(tmp_path / "a.xlsx")
    assert [e.references for e in load_data(tmp_path / "a.xlsx", []).examples] == [
        ("007",),
        ("25%",),
        ("1000",),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", lines(ROWS) + '\n{"question": "?", \n' + lines(ROWS), "line 5 is not valid JSON"),
        ("a.jsonl", lines(ROWS) + '{"question": "cut o', "line 4 is not valid JSON"),
        ("a.jsonl", lines(ROWS) + "[1]\n", "line 4: expected an object"),
        ("a.json", json.dumps(ROWS)[:-1], "end with its array"),
        ("a.jsonl", "\n", "holds no rows"),
        ("a.csv", "question,answer\nWho, then?,me\n", "line 2 has 3 cells"),
        ("a.csv", 'question,answer\nA,b\n"Who?,me\nC,d\n', "line 3: a quote is not closed"),
        ("a.csv", "question,answer,answer\nA,b,c\n", "two columns are named 'answer'"),
        ("a.csv.gz", FILES["packed.csv.gz"][:-12], "damaged"),
        ("a.xlsx", "question,answer", "damaged"),
        ("a.parquet", "question,answer", "damaged"),
        ("a.xls", "", "save it as one of"),
        ("a.jsonl", '{"question": ' + "[" * 40 + "]" * 40 + "}", "nested at most 32"),
        ("a.jsonl", '{"question": ' + "[" * 100_000, "nested at most 32"),
        ("a.jsonl", '{"question": "' + "x" * 9_000_000, "at most 4,000,000 characters"),
        ("a.csv", "question,answer\n" + "x" * 5_000_000, "at most 4,000,000 characters"),
        ("a.jsonl.gz", gzip.compress(b"\n" * 9_000_000), "blank rows"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize("name", ["packed.csv.gz", "titled.xlsx", "clean.parquet"])
def test_the_unpacked_size_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(streams, "MAX_UNPACKED_BYTES", 50)
    with pytest.raises(ValueError, match="unpacks to more than"):
        read(tmp_path, name, FILES[name])


def test_an_archive_that_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(ValueError, match="not an Excel workbook"):
        load_data(tmp_path / "a.xlsx", [])


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", lines(ROWS * 20)), ("a.json", json.dumps(ROWS * 20)[:-1]), ("a.csv", delimited(ROWS * 20))],
)
def test_a_limit_stops_reading(tmp_path, name, content):
    assert len(read(tmp_path, name, content + '"broken', limit=2)) == 2
