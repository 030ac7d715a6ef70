import csv
import datetime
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
from i2_hf.data.readers import limits
from i2_hf.errors import DataError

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
    "typed.jsonl": "// a quiz\n" + lines(ROWS).replace('"}', '",}'),
    "pasted.json": f"```json\n{json.dumps(ROWS, indent=1)}\n```\n",
    "pasted.csv": f"```csv\n{delimited(ROWS)}```\n",
    "indented.jsonl": "".join(json.dumps(row, indent=1) for row in ROWS),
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
        try:
            assert [e.row for e in read(tmp_path_factory.getbasetemp(), name, text.encode(encoding))] == rows
        except DataError as error:
            assert "a quote joins lines" in str(error)


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DataWarning")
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


def test_a_quoted_passage_may_have_a_comma_on_each_line(tmp_path):
    assert (
        read(tmp_path, "a.csv", 'answer,question\nx,"Well\nthen, who?"\n')[0].question == "Well\nthen, who?"
    )


def test_a_total_is_no_question(tmp_path):
    rows = "question,answer\nTotal,an oil firm\nHow many?,2\nTotal,2\n"
    assert [e.references for e in read(tmp_path, "a.csv", rows)] == [("an oil firm",), ("2",)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_one_row_that_holds_a_list_is_one_row(tmp_path, name):
    row = {"question": "Q", "sources": [{"url": "a"}, {"url": "b"}]}
    assert [example.row for example in read(tmp_path, name, json.dumps(row))] == [row]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.booleans())
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, text, escaped):
    row = {"question": f"x{text}"}
    content = json.dumps(row, ensure_ascii=escaped)
    assert read(tmp_path_factory.getbasetemp(), "a.jsonl", content)[0].row == row


def test_a_workbooks_cells_read_as_the_sheet_shows_them(tmp_path):
    moment = datetime.datetime(1969, 7, 20, 20, 17)
    cells = [
        (7, "000", ("007",)),
        (0.25, "0%", ("25%",)),
        (0.125, "0%", ("13%", "12.5%")),
        (1000.0, "General", ("1000",)),
        (3.14159, "0.00", ("3.14", "3.14159")),
        (-1234.5, "[$€-407]#,##0.00_);[Red]0", ("-€1,234.50", "-1234.5")),
        (2.5, "# ?/?", ("2 1/2", "2.5")),
        (5, '0 "km"', ("5 km", "5")),
        (-7, "_(* #,##0_);_(* (#,##0)", ("-7",)),
        (1e30, "0.00", ("1" + "0" * 30 + ".00", "1" + "0" * 30)),
        (datetime.date(1815, 6, 18), "d mmmm yyyy", ("18 June 1815", "1815-06-18")),
        (1500, "0.00E+00", ("1500",)),
        (moment.date(), "mm-dd-yy", ("1969-07-20",)),
        (moment.date(), "[$-409]dddd\\,\\ mmm\\ d", ("Sunday, Jul 20", "1969-07-20")),
        (moment, "d/m/yy h:mm AM/PM", ("20/7/69 8:17 PM", "1969-07-20 20:17:00")),
        (moment.time(), "hh:mm", ("20:17", "20:17:00")),
    ]
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    for value, style, _ in cells:
        book.active.append(["?", value])
        book.active.cell(book.active.max_row, 2).number_format = style
    book.save(tmp_path / "a.xlsx")
    assert [e.references for e in load_data(tmp_path / "a.xlsx", []).examples] == [c[2] for c in cells]


@pytest.mark.filterwarnings("ignore:.*is not UTF-8, and was read as")
@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1252", "Combien coûte un « été » à 5 € ?"),
        ("cp1252", "Qual é a ação em São João?"),
        ("koi8_r", "Какой город является столицей Франции?"),
        ("cp1253", "Ποια είναι η πρωτεύουσα της Ελλάδας"),
        ("cp1255", "מהי בירת צרפת?"),
        ("shift_jis", "日本の首都はどこですか？"),
    ],
)
def test_old_encodings(tmp_path, encoding, question):
    assert (
        read(tmp_path, "a.csv", f"question,answer\n{question},x\n".encode(encoding))[0].question == question
    )


@pytest.mark.parametrize("length", [1, 600_000])
def test_a_file_that_changes_its_encoding_is_refused(tmp_path, length):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read(tmp_path, "a.csv", f"question\n{'é' * length}\n".encode() + "café?\n".encode("cp1252"))


def test_the_size_of_a_row_is_that_of_its_text_not_of_its_escapes(tmp_path):
    assert len(read(tmp_path, "a.jsonl", json.dumps({"question": "京" * 1_000_000}))[0].question) == 1_000_000


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_dictionary_is_measured_before_it_is_unpacked(tmp_path, nested):
    column = pa.DictionaryArray.from_arrays([0] * 20_000, ["x" * 1_000_000])
    column = pa.ListArray.from_arrays([0, 20_000], column) if nested else column
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table({"question": column}), tmp_path / "a.parquet", **options)
    with pytest.raises(ValueError, match="unpacks to more than 2 GiB"):
        load_data(tmp_path / "a.parquet", [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", lines(ROWS) + '\n{"question": "?", \n' + lines(ROWS), "line 5 is not valid JSON"),
        ("a.jsonl", lines(ROWS) + '{"question": "cut o', "line 4 is not valid JSON"),
        ("a.jsonl", lines(ROWS) + "[1]\n", "line 4: expected an object"),
        ("a.json", json.dumps(ROWS)[:-1], "line 1 is not valid JSON"),
        ("a.jsonl", "\n", "holds no rows"),
        ("a.csv", "question,answer\nWho, then?,me\n", "line 2 has 3 cells"),
        ("a.csv", 'question,answer\nA,b\n"Who?,me\nC,d\n', "line 3: a quote is not closed"),
        ("a.csv", "question,answer,answer\nA,b,c\n", "two columns are named 'answer'"),
        ("a.csv.gz", FILES["packed.csv.gz"][:-12], "damaged"),
        ("a.xlsx", "question,answer", "damaged"),
        ("a.parquet", "question,answer", "damaged"),
        ("a.csv", 'question,answer,mark\n"Who?,me,1\nHow wide?,12",1\n', "line 2: a quote"),
        ("a.csv", 'question,answer\n"Who?,me\nA disc of 12",x\n', "line 2: a quote joins"),
        ("a.tsv", 'question\tanswer\n"Emma" is by?\tAusten\n', "line 2: a quote"),
        ("a.xls", "", "save it as one of"),
        ("a.jsonl", '{"question": ' + "[" * 40 + "]" * 40 + "}", "nested at most 32"),
        ("a.jsonl", '{"question": ' + "[" * 100_000, "nested at most 32"),
        ("a.jsonl", '{"question": "' + "x" * 9_000_000 + '"}', "at most 4,000,000 characters"),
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
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 50)
    with pytest.raises(ValueError, match="unpacks to more than"):
        read(tmp_path, name, FILES[name])


def test_an_archive_that_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(ValueError, match="not an Excel workbook"):
        load_data(tmp_path / "a.xlsx", [])


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", lines(ROWS * 20)), ("a.csv", delimited(ROWS * 20))],
)
def test_a_limit_stops_reading(tmp_path, name, content):
    assert len(read(tmp_path, name, content + '"broken', limit=2)) == 2
