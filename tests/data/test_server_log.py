import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data.loading import FOR_TRAINING, load_data


def line(name, choice=0, **fields):
    return json.dumps({"i2_hf_log": 1, "id": name, "choice": choice, **fields}) + "\n"


def turn(name, choice=0):
    messages = [{"role": "user", "content": f"{name} 北京?"}]
    return line(name, choice, messages=messages, response=f"{name}{choice}", model="m", confidence=0.8)


LOG = [
    turn("a"),
    turn("a", 1),
    line("a", 1, correct=True),
    turn("b"),
    line("b", correct=True),
    line("gone", correct=True),
    line("a", 1, correct=False),
]
MARKS = [("a0", None), ("a1", False), ("b0", True)]


def read(path, content, **options):
    path.write_bytes(content)
    return [(e.response, e.mark) for e in load_data(path, FOR_TRAINING, **options).examples]


@pytest.mark.parametrize("name", ["turns.jsonl", "turns.log.1"])
def test_the_last_feedback_on_a_turn_is_its_mark(tmp_path, name):
    assert read(tmp_path / name, "".join(LOG).encode()) == MARKS
    assert read(tmp_path / name, "".join(LOG).encode(), limit=2) == MARKS[:2]


@given(
    st.integers(0, len(LOG)), st.integers(1, len(turn("torn").encode()) - 2), st.sampled_from([b"", b"\n"])
)
def test_a_torn_line_anywhere_costs_only_itself(tmp_path_factory, at, length, ending):
    content = (
        "".join(LOG[:at]).encode() + turn("torn").encode()[:length] + ending + "".join(LOG[at:]).encode()
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read(tmp_path_factory.getbasetemp() / "log.jsonl", content) == MARKS
    assert ["Skipped 1 row" in str(warning.message) for warning in caught] == [True]


def test_feedback_on_a_repeated_id_marks_one_turn(tmp_path):
    log = [line("a", correct=False), turn("a"), turn("a"), line("a", correct=True), turn("a")]
    assert [mark for _, mark in read(tmp_path / "log.jsonl", "".join(log).encode())] == [False, True, None]


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 2 is a log of version 2"):
        read(tmp_path / "log.jsonl", (turn("a") + line("b", i2_hf_log=2)).encode())
