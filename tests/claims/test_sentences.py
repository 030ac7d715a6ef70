import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from i2_hf.claims.overlap import Vocabulary
from i2_hf.claims.sentences import locate, split_sentences
from i2_hf.claims.transcript import Stops, Transcript
from tests import tiny

PIECES = [
    "Dr",
    "U.S",
    "Go",
    "on",
    "3",
    "12",
    "你好",
    "😀",
    "é",
    *'.!?。 \n"()*[]-#',
    ". ",
    " ",
    "[1]",
    ",",
    "\r\n",
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
TOKENIZER = tiny.tokenizer()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid $3.50 in the U.S. today.", " ", "Was it much?"],
        ["# Steps", "\n\n", "1. Preheat the oven.", " ", "Wait.", "\r\n", "2. Bake"],
        ["你好。", "", "世界很大！"],
        ["Great! 😀", "\n", "**Bold.**", " ", "It is cited.[2]", " ", "More."],
        ["It began in 1974. [1]", " ", "It carries 40 cars. [2][3], [4]", " ", "It is red. [doc 2]"],
        ["It began. [1, 2]", " ", "See the map. [^3]", " ", "[Maps](http://a.b) help."],
        ["It lies in (0, 1].", " ", "It is small.", " ", "Sad :( but true.", " ", "Go on."],
        ["It took 1350 lbs. of cargo, 3 oz. of gold and 9 sq. ft. in all.", " ", "It sank."],
        ["it is old.", " ", "it is red."],
        ["It is old.", " " * 200, "It is red."],
        ["Smith (b. 1900. Leeds) wrote it.", " ", 'He said "Go."', " ", "They went."],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences[::2]


@pytest.mark.parametrize(
    "markup", ["---", "* * *", "|---|:--:|", "```python", "```", "<br/>", "</details>", "[1] [2]", "==="]
)
def test_markup_is_no_sentence(markup):
    text = f"It is red.\n{markup}\nIt is old."
    assert [text[start:end] for start, end in split_sentences(text)] == ["It is red.", "It is old."]


@settings(max_examples=600)
@given(texts)
def test_sentences_hold_all_the_words_and_never_change_once_given(text):
    spans = list(split_sentences(text))
    assert [*filter(str.isalpha, "".join(text[a:b] for a, b in spans))] == [*filter(str.isalpha, text)]
    assert all(text[a:b] == text[a:b].strip() != "" and "\n" not in text[a:b] for a, b in spans)
    for end in range(len(text)):
        so_far = list(split_sentences(text[:end], finished=False))
        assert so_far == spans[: len(so_far)]


@given(texts)
def test_a_sentences_tokens_spell_it_however_often_the_answer_was_looked_at(text):
    tokens, stops = TOKENIZER.encode(text), Stops(frozenset(), (), TOKENIZER, kinds=("sentence",))
    transcript = Transcript(stops, [5])
    for token in tokens:
        transcript.append(token)
        transcript.completion()
    answer = stops.complete([5], tokens)
    assert transcript.completion() == answer
    assert answer.offsets(text) == list(split_sentences(text))
    assert [TOKENIZER.decode(answer.content[s.start : s.end]).strip() for s in answer.parts] == [
        s.text for s in answer.parts
    ]


def test_sentences_are_found_in_text_that_the_tokenizer_changed():
    sentences = ["Café one.", "Two  is naïve.", "Three."]
    text = unicodedata.normalize("NFD", " " + " ".join(sentences))
    found = [text[a:b] for a, b in locate([" ".join(one.split()) for one in sentences], text)]
    assert found == [unicodedata.normalize("NFD", one) for one in sentences]


def test_overlap_counts_each_new_word_once():
    assert Vocabulary("The cat sat. 北京").overlap("the dog, the DOG sat 北") == (4, 1, 0.25, 0.75)
