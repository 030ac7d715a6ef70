import pytest

from i2_hf.data.corpus import read_corpus

DOCUMENTS = ["Cats purr. Café!", "Owls hoot."]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.txt", "{}\r\n{}\r\n\r\n"),
        ("paragraphs.md", "\n{}\n\n \n{}"),
        ("rows.csv", "id;Passage\n1;{}\n2;{}\n3;\n"),
        ("rows.jsonl", '{{"text": "{}"}}\n{{"text": "{}"}}\n{{"text": null}}'),
    ],
)
def test_a_file_of_documents(name, text, encoding, tmp_path):
    (tmp_path / name).write_bytes(text.format(*DOCUMENTS).encode(encoding))
    assert read_corpus(tmp_path / name) == read_corpus([str(tmp_path / name)]) == DOCUMENTS


def test_each_text_file_of_a_folder_is_one_document(tmp_path):
    (tmp_path / "a.md").write_text("Cats\n\nThey purr.")
    (tmp_path / "b.txt").write_text("Owls hoot.")
    assert read_corpus([tmp_path, "Owls hoot.", "Eels swim."]) == [
        "Cats\n\nThey purr.",
        "Owls hoot.",
        "Eels swim.",
    ]


def test_what_is_no_corpus():
    for corpus, message in (([], "no documents"), ([{"title": "Cats"}], "Name theirs 'text'")):
        with pytest.raises(ValueError, match=message):
            read_corpus(corpus)
    with pytest.raises(FileNotFoundError):
        read_corpus(["my notes.txt"])
