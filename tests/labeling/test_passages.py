import pytest
import torch

from i2_hf.claims.sentences import split_sentences
from i2_hf.data.example import Example
from i2_hf.errors import DataWarning
from i2_hf.labeling.base import Label, Response
from i2_hf.labeling.graders import Grader
from i2_hf.labeling.sources import find_labeler, label_responses
from tests import tiny


@pytest.fixture
def labeler(nli_folder):
    return find_labeler(f"entailment:{nli_folder}")


def by_sentence(text, context=None, **fields):
    return Response(
        Example("When?", context=context, response=text, **fields), text, [*split_sentences(text)]
    )


def chance(labeler, premise, claim):
    inputs = labeler.nli.tokenizer(premise, claim, return_tensors="pt")
    return labeler.nli.model(**inputs).logits.softmax(-1)[0, 1].item()


def test_sentences_are_labelled_in_batches_as_they_are_alone_and_only_once(labeler, tmp_path):
    rows = [
        by_sentence("Sure! Here are the dates:\nIt opened in May. It shut.", "It opened in May."),
        by_sentence("It shut down in the long cold winter.", "It never shut, in all its years."),
        Response(Example("When?", context="It opened in May."), "May"),
    ]
    passes = tiny.count_passes(labeler.nli.model)
    labels = label_responses(labeler, rows, tmp_path)
    assert label_responses(labeler, rows, tmp_path) == labels
    assert list(map(len, passes)) == [4]
    opened, shut = (chance(labeler, "It opened in May.", own) for own in ("It opened in May.", "It shut."))
    assert labels[0].sentences == pytest.approx((1, 1, opened, shut), abs=1e-5)
    assert (labels[0].probability, labels[0].real) == (min(labels[0].sentences), False)
    assert labels[1].probability == pytest.approx(
        chance(labeler, rows[1].example.context, rows[1].text), abs=1e-5
    )
    assert labels[2].probability == pytest.approx(chance(labeler, "It opened in May.", "When? May"), abs=1e-5)


def test_a_long_passage_is_read_whole_and_its_best_window_counts(labeler, tmp_path):
    facts = [f"Gate {n} is at {n * 7919}." for n in range(40)]
    passes, outputs = tiny.count_passes(labeler.nli.model), []
    labeler.nli.model.register_forward_hook(lambda _, __, output: outputs.append(output.logits))
    [label] = label_responses(
        labeler, [by_sentence("The gate is at the far end.", " ".join(facts))], tmp_path
    )
    windows = labeler.nli.tokenizer.batch_decode(torch.cat(passes), skip_special_tokens=True)
    assert all(any(fact in window for window in windows) for fact in facts)
    assert all(window.endswith("The gate is at the far end.") for window in windows)
    assert label.probability == pytest.approx(torch.cat(outputs).softmax(-1)[:, 1].max().item())


def test_a_sentence_that_is_too_long_is_not_cut(labeler, tmp_path):
    with pytest.warns(DataWarning, match="1 sentences are too long"):
        assert label_responses(labeler, [by_sentence("It went " + "on and " * 20, "It did.")], tmp_path) == [
            None
        ]


def test_a_chat_is_checked_against_its_evidence_alone(labeler, tmp_path):
    notes, text = "a b c d e f g h i j k l m n o p q r s t", "It opened in May of that year."
    history = ({"role": "system", "content": notes}, {"role": "assistant", "content": "Hello"})
    chat, bare = label_responses(labeler, [by_sentence(text, history=history), by_sentence(text)], tmp_path)
    assert chat.probability == pytest.approx(chance(labeler, notes, text), abs=1e-5)
    assert bare is None


def test_references_give_the_graders_verdict_as_a_real_label(labeler, tmp_path):
    grader, example = Grader(labeler.name), Example("When?", context="In May.", references=("May",))
    texts = ["May", "", "June", "zzz", "In 1932, or so.", "QQ"]
    labels = label_responses(labeler, [Response(example, text) for text in texts], tmp_path)
    assert labels == [Label(float(grader(example, text)), "references") for text in texts]


def test_it_runs_on_the_device_that_it_is_given(labeler, tmp_path):
    label_responses(labeler, [], tmp_path, "meta")
    assert labeler.nli.model.device.type == "meta"


def test_pairs_get_the_same_verdicts_together_as_alone(labeler):
    pairs = [(f"Gate {n} is at {n * 7919}." * (1 + n % 4), f"It is {n}.") for n in range(20)]
    middle = torch.tensor([chance(labeler, *pair) for pair in pairs]).logit().quantile(0.5)
    labeler.nli.model.classifier.bias[1] -= middle
    alone = [labeler.nli.entails([pair])[0] for pair in pairs]
    assert labeler.nli.entails(pairs) == alone
    assert set(alone) == {True, False}
