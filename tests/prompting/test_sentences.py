import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from i2_hf.claims.sentences import Vocabulary, locate, split_sentences
from i2_hf.claims.transcript import Stops, Transcript
from tests import tiny

PIECES = ["Dr", "U.S", "Go", "on", "3", "12", "你好", "😀", "é", *'.!?。 \n"()*[]-#', ". ", " ", "\r\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
TOKENIZER = tiny.tokenizer()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid $3.50 in the U.S. today.", " ", "Was it much?"],
        ["# Steps", "\n\n", "1. Preheat the oven.", " ", "Wait.", "\r\n", "2. Bake"],
        ["你好。", "", "世界很大！"],
        ["Great! 😀", "\n", "**Bold.**", " ", "It is cited.[2]", " ", "More."],
        ["```python", "\n", "x = a.b(1.5)", "\n", "```"],
        ["Smith (b. 1900. Leeds) wrote it.", " ", 'He said "Go."', " ", "They went."],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences[::2]


@settings(max_examples=300)
@given(texts)
def test_sentences_hold_all_the_text_and_never_change_once_given(text):
    spans = list(split_sentences(text))
    assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())
    assert all(text[a:b] == text[a:b].strip() != "" and "\n" not in text[a:b] for a, b in spans)
    for end in range(len(text)):
        so_far = list(split_sentences(text[:end], finished=False))
        assert so_far == spans[: len(so_far)]


@given(texts)
def test_a_sentences_tokens_spell_it_however_often_the_answer_was_looked_at(text):
    tokens, stops = TOKENIZER.encode(text), Stops(frozenset(), (), TOKENIZER, sentences=True)
    transcript = Transcript(stops, [5])
    for token in tokens:
        transcript.append(token)
        transcript.completion()
    answer = stops.complete([5], tokens)
    assert transcript.completion() == answer
    assert answer.offsets(text) == list(split_sentences(text))
    assert [TOKENIZER.decode(answer.content[s.start : s.end]).strip() for s in answer.sentences] == [
        s.text for s in answer.sentences
    ]


def test_sentences_are_found_in_text_that_the_tokenizer_changed():
    sentences = ["Café one.", "Two  is naïve.", "Three."]
    text = unicodedata.normalize("NFD", " " + " ".join(sentences))
    found = [text[a:b] for a, b in locate([" ".join(one.split()) for one in sentences], text)]
    assert found == [unicodedata.normalize("NFD", one) for one in sentences]


def test_overlap_counts_each_new_word_once():
    assert Vocabulary("The cat sat. 北京").overlap("the dog, the DOG sat 北") == (4, 1, 0.25, 0.75)
