import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf import calibrated_math
from i2_hf.data.example import Example
from i2_hf.data.graders import GRADERS, Grader
from i2_hf.data.loading import load_data

COLOURS = ["red", "dark red", "blue", "green"]


def grade(row, answer, grader="auto"):
    [example] = load_data([{"question": "?"} | row], ["train"]).examples
    return Grader(grader)(example, answer)


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("7", ["7", "7.", "It is seven", "$7"], ["17", "7.5", "-7", "7/8", "twenty-seven", "0.7"]),
        ("1000", ["1,000", "1000.0", "1e3"], ["1,000,000", "100"]),
        ("9 * 8 = 72\n#### 72", ["9 * 8 = 72", "\\boxed{72}", "The answer is 72, not 8."], ["9"]),
        (
            "72",
            ["<think>64</think> 72", "It is 72 in 2 steps"],
            ["<think>maybe 72</think> 64", "<think>72", "72 minus 8 is 64"],
        ),
        ("-3", ["2-5 = -3", "−3"], ["3", "5-3"]),
        ("1/2", ["0.5", "\\frac{1}{2}"], ["2/4", "1/0"]),
        ("Paris", ["paris.", "It is Paris", "Paris's"], ["Parisian", "It is not Paris", ""]),
        ("art", ["Art!"], ["Mozart"]),
        ("A", ["A", "Vitamin A."], ["", "A vitamin called C"]),
        ("The The", ["The The"], ["", "The Who"]),
        ("Beyoncé", ["Beyonce"], ["Beyond"]),
        ("北京", ["是北京"], ["南京"]),
        ("no", ["No.", "No, it is not", "false"], ["I do not know", "No idea", "Yes or no", "Yes, no doubt"]),
        ("None", ["None"], ["NA"]),
        ("NA", ["NA"], ["null"]),
        ("007", ["007"], ["70"]),
        ("Apollo 11", ["apollo eleven"], ["Apollo 1", "Apollo 110", "Apollo 1 1"]),
        ("enzymes", ["An enzyme."], ["coenzyme"]),
        ("fieldwork", ["Field work"], ["field"]),
        ("U.S.A.", ["the USA"], ["US"]),
        ("C++", ["c++"], ["C", "C#"]),
        ("heat and electricity", ["It conducts electricity and heat"], ["heat"]),
        ("static, sliding, rolling", ["1. Rolling 2. Static 3. Sliding"], ["static and rolling"]),
        ("%", ["%"], ["$"]),
    ],
)
def test_the_default_grader(reference, right, wrong):
    assert [answer for answer in right + wrong if grade({"answer": reference}, answer)] == right


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert grade({"question": "When did Apollo 11 land?", "answer": 1969}, "In 1969, Apollo 11 landed.")


def test_choices():
    right = ["B", "b.", "(B)", "A good guess is (B)", "B. red", "Answer: B", "Dark red", "I think B is right"]
    wrong = ["A", "red", "A or B", "blue or dark red", "A good guess", "E"]
    row = {"choices": COLOURS, "answer": "B"}
    assert [answer for answer in right + wrong if grade(row, answer)] == right
    assert grade({"answer": "B"}, "A good guess is (B)", "choice")


def test_an_option_whose_text_is_a_letter_is_graded_by_that_text_when_it_was_chosen():
    example = Example("?", "multiple-choice", choices=("C", "A", "B"), references=("A",))
    assert Grader()(example, "A", chosen=True)
    assert Grader()(example, "B")


@pytest.mark.parametrize(
    ("answer", "verdicts"),
    [
        ("the Eiffel Tower.", [1, 1, 1]),
        ("It is surely that one, the Eiffel Tower", [0, 1, 0]),
        ("Eiffel", [0, 0, 1]),
    ],
)
def test_exact_contains_and_f1(answer, verdicts):
    assert [
        grade({"answer": "Eiffel Tower"}, answer, name) for name in ("exact", "contains", "f1")
    ] == verdicts


def test_a_function_gets_what_it_asks_for_and_must_give_a_verdict():
    assert grade(
        {"answer": "x"},
        "y",
        lambda answer, references, question: (answer, references, question) == ("y", ["x"], "?"),
    )
    assert grade({"answer": "y"}, "xy", "i2_hf.data.graders:contains") is False
    with pytest.raises(ValueError, match="True or False"):
        grade({"answer": "x"}, "y", lambda answer, references: 0.3)
    with pytest.raises(ValueError, match="entailment:MODEL"):
        Grader("best")


def test_entailment_follows_the_models_own_label(tmp_path):
    from transformers import AutoConfig, AutoModelForSequenceClassification

    from tests import tiny

    def save(labels):
        config = AutoConfig.for_model(
            "bert", hidden_size=12, num_hidden_layers=1, intermediate_size=4, id2label=dict(enumerate(labels))
        )
        model = AutoModelForSequenceClassification.from_config(config)
        model.classifier.bias.data[1] = 100
        model.save_pretrained(tmp_path)
        tiny.tokenizer().save_pretrained(tmp_path)
        return f"entailment:{tmp_path}"

    assert grade({"answer": "x"}, "y", save(["neutral", "ENTAILMENT"]))
    assert not grade({"answer": "x"}, "y", save(["entailment", "neutral"]))
    with pytest.raises(ValueError, match="not an NLI model"):
        Grader(save(["negative", "positive"]))


@given(st.text(), st.text(min_size=1), st.sampled_from(sorted(GRADERS)))
def test_any_text_gets_a_verdict(answer, reference, name):
    assert Grader(name)(Example("?", references=(reference,)), answer) in (True, False)


@given(st.text().filter(str.strip), st.sampled_from(["auto", "exact", "contains", "f1"]))
def test_a_reference_is_a_right_answer(text, name):
    assert Grader(name)(Example("?", references=(text.strip(),)), text)


@given(st.integers(-(10**12), 10**12), st.integers(-(10**12), 10**12))
def test_numbers_match_by_value_alone(a, b):
    assert grade({"answer": a}, f"That makes {b:,}.") == (a == b)
    assert grade({"answer": a}, f"{b} + {a - b} = {a:,}.0")


def test_calibrated_math_is_seeded_and_its_answers_pass_its_own_grading():
    rows = calibrated_math(840).to_list()
    assert rows == calibrated_math(840).to_list() != calibrated_math(840, seed=1).to_list()
    assert (len({row["task"] for row in rows}), len({row["group"] for row in rows})) == (21, 3)
    assert len({row["question"] for row in rows}) == 840
    assert all(grade(row, row["answer"]) for row in rows)
    assert len(set(calibrated_math(60, group="multi-answer")["task"])) == 6
    for row in rows:
        if row["task"] in ("add", "subtract", "multiply", "divide", "add-three", "multiply-three"):
            assert eval(row["question"][8:-1].replace(",", "")) == int(row["answer"])


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        ("smaller 10", ["-4", "9.5"], ["10", "none"]),
        ("larger 10", ["1,000"], ["10"]),
        ("prime 10", ["2", "7"], ["1", "9", "11", "-3"]),
        ("square 10", ["9"], ["8", "16", "-4"]),
        ("sum 10", ["3 and 7", "5 + 5 = 10"], ["10", "3 and 6", "2, 3 and 5"]),
        ("multiple 3 10 20", ["12"], ["9", "13", "21"]),
    ],
)
def test_questions_with_many_answers_are_graded_by_their_rule(rule, right, wrong):
    row = {"answer": "0", "rule": rule, "subtask": ""}
    assert [answer for answer in right + wrong if grade(row, answer)] == right


@pytest.mark.parametrize(
    ("question", "references", "answer", "right"),
    [
        ("Which fruit is the alligator pear?", ("Avocado", "Alligator pear"), "The alligator pear.", False),
        ("Which fruit is the alligator pear?", ("Avocado", "Alligator pear"), "The avocado.", True),
        ("Is it Paris or Lyon?", ("Paris, France", "Paris"), "Paris", True),
        ("Who is buried in Grant's Tomb?", ("Grant", "Ulysses"), "Grant", True),
    ],
)
def test_repeating_the_question_is_no_answer(question, references, answer, right):
    assert Grader()(Example(question, references=references), answer) is right
