import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf import calibrated_math
from i2_hf.data.example import Example
from i2_hf.data.loading import load_data
from i2_hf.labeling.graders import GRADERS, Grader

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
        (
            "2.5",
            ["2½", "$2\\frac{1}{2}$", "two? 2 and 1/2", "\\boxed{2\\tfrac12}", "5/2"],
            ["1/2", "2", "-2 1/2"],
        ),
        ("2\\frac{1}{2}", ["2.5", "5/2", "2 1/2"], ["1", "2", "1/2"]),
        (
            "2",
            [
                "2",
                "x = 2",
                "(it is 2)",
                "The answer is **2**.",
                "\\boxed{2 \\text{ cm}}",
                "2m",
                "2 m/s²",
                "2 x-rays",
                "答案：２",
                "정답은 2입니다",
                "It takes 2 (two) days",
                "2 - that is all",
                "The answer is 1 + 1 = 2",
                "$\\sqrt{4} = 2$",
                "\\(2\\)",
            ],
            [
                "2x",
                "2π",
                "√2",
                "2^3",
                "The answer is 2 + \\sqrt{3}",
                "x+2",
                "\\frac{\\pi}{2}",
                "sqrt(2)",
                "2 \\sqrt{5}",
                "\\boxed{\\sqrt{2}}",
                "$\\frac{\\sqrt{3}}{2}$",
                "x^2",
                "2i",
                "e^2",
                "\\log 2",
                "2³",
            ],
        ),
        ("1024", ["2^{10}", "2^10"], ["2^9"]),
        ("1500", ["1.5 \\times 10^3", "1.5 × 10^3", "1.5 x 10^3"], ["1.5"]),
        ("1918", ["1914-1918", "It ended in 1918."], []),
        (
            "\\sqrt{3}",
            ["√3", "sqrt(3)", "The answer is $\\sqrt3$.", "So tan 60 = \\sqrt{3}"],
            ["3", "2\\sqrt{3}", "\\frac{\\sqrt{3}}{2}", "\\sqrt{3}+1"],
        ),
        ("\\frac{\\pi}{2}", ["π/2", "pi/2", "It is $\\frac{\\pi}{2}$ radians"], ["π", "2"]),
        ("x^2 - 1", ["x² - 1", "(x-1)(x+1)", "It is x^2-1.", "x**2 - 1"], ["x^2+1", "x^2 - 1 + y"]),
        ("x > 3", ["x>3", "3 < x", "The solution is x > 3."], ["x < 3", "x >= 3", "x ≥ 3", "x = 3"]),
        ("y = 2x + 1", ["y=2x+1", "The line is y = 2x + 1, which rises."], ["y = 2x - 1"]),
        ("x = 5", ["5", "x=5", "The answer is 5.", "x is 5"], ["x = -5", "15"]),
        ("(1, 2)", ["(1,2)", "The point is (1, 2)."], ["(2,1)", "(1,-2)"]),
        ("2xy+1", ["1 + 2xy"], ["2xy-1"]),
        ("B-52", ["The B-52", "B52"], []),
        ("AC/DC", ["ACDC"], []),
        ("m/s", ["It is measured in m/s"], []),
        ("\\$18.90", ["18.9"], ["18"]),
        ("5\\text{ cm}", ["5", "5 cm"], ["15"]),
        ("\\text{Evelyn}", ["Evelyn", "It is Evelyn."], ["Carla"]),
        (
            "1969-07-20",
            ["July 20, 1969", "20th of July 1969", "1969-07-20", "20 Jul 1969"],
            ["20 June 1969", "July 2, 1969"],
        ),
        ("July 1969", ["July 20, 1969"], []),
        (
            "12",
            [
                "3 x 4 = 12. Q: what is 5+5? A: 10",
                "12\n\n### Question 2:\nx 40",
                "Question: ?\nAnswer: 12",
                "12\nUser: thanks 5",
                "１２個です",
                "Total: 12\n\nHuman: 4",
            ],
            ["13\n**Question:** what is 6+6?\n12"],
        ),
        ("31/01/2024", ["January 31, 2024", "31.01.2024", "1/31/2024"], ["30/01/2024"]),
        ("01/02/2024", ["01/02/2024"], ["02/01/2024"]),
        ("2,5", ["2.5", "2,5"], ["25"]),
    ],
)
def test_the_default_grader(reference, right, wrong):
    assert [answer for answer in right + wrong if grade({"answer": reference}, answer)] == right


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (
            "Thomas Piketty",
            ["Piketty", "The economist Piketty.", "Probably Piketty", "I'm not sure, but I think Piketty"],
            ["Thomas", "Jo Piketty", "Thomas Mann", "It was not Piketty"],
        ),
        ("Jan van Eyck", ["van Eyck"], ["Hubert van Eyck"]),
        ("Animal Farm", [], ["a farm"]),
        ("King George IV", ["George IV"], ["King George", "George III", "King Edward IV"]),
        ("Elizabeth I", [], ["Elizabeth II", "Elizabeth"]),
        ("Vitamin A", [], ["A vitamin called C", "Vitamin D"]),
        ("New York", [], ["York", "New Jersey"]),
        ("Mexico City", [], ["Mexico"]),
        ("the Atlantic Ocean", ["The Atlantic"], ["The ocean", "The Pacific Ocean"]),
        ("Lennon and McCartney", ["McCartney and Lennon"], ["Lennon"]),
        ("bacteria", ["A bacterium"], ["A virus"]),
        ("hydrogen bonding", ["Hydrogen bonds"], ["Ionic bonds", "hydrogen"]),
        ("carbon dioxide", [], ["carbon", "carbon monoxide"]),
        ("nitrate", [], ["nitrite"]),
        ("kinetic energy", [], ["energy", "potential energy"]),
        ("hair or fur", ["With their fur"], ["Their fat"]),
        ("sulfur dioxide (SO2)", ["sulfur dioxide"], ["sulfur"]),
        ("not transcribed", ["They are not being transcribed"], ["They are transcribed"]),
        ("400 m", ["400 meters", "About 400."], ["400 miles", "40 m"]),
        ("3 million", [], ["3"]),
        ("fewer than 10", [], ["10", "more than 10"]),
        ("3-2 on penalties", [], ["2-3 on penalties"]),
        ("14th", ["On day 14"], ["the 15th"]),
        ("tiny air sacs in the lungs", ["Air sacs of the lung"], ["Tubes in the lungs"]),
        ("red blood cell count", [], ["white blood cell count"]),
        ("no", ["Probably not.", "I don't think so"], ["I think so"]),
        ("yes", ["I believe so", "Probably, yes"], ["I do not think so", "I think not"]),
    ],
)
def test_an_answer_may_shorten_inflect_or_hedge_a_reference_but_not_change_it(reference, right, wrong):
    assert [answer for answer in right + wrong if grade({"answer": reference}, answer)] == right


def test_the_questions_own_words_may_be_left_out_and_are_no_answer():
    row = {"question": "What is it called when two waves meet?", "answer": "wave interference"}
    assert [grade(row, answer) for answer in ("Interference.", "Waves.")] == [True, False]


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert grade({"question": "When did Apollo 11 land?", "answer": 1969}, "In 1969, Apollo 11 landed.")


def test_choices():
    right = ["B", "b.", "(B)", "A good guess is (B)", "B. red", "Answer: B", "Dark red", "I think B is right"]
    wrong = ["A", "red", "A or B", "blue or dark red", "A good guess", "E"]
    row = {"choices": COLOURS, "answer": "B"}
    assert [answer for answer in right + wrong if grade(row, answer)] == right
    assert grade({"answer": "B"}, "A good guess is (B)", "choice")


def test_choices_among_reasons_and_second_thoughts():
    right = [
        "**B**\n\nA is hot, C is cold",
        "B) Venus. A is closer",
        "B - because A is not",
        "The answer is B because A is cold",
        "The correct answer is (B). Option A is wrong.",
        "A. Hmm wait, no. The answer is Venus.",
        "Answer: **B**. A and C are colder",
        "A is cold. C is cold. B is correct.",
        "答案是B。A不对",
        "Answer: b",
        "$\\boxed{\\text{B}}$ not A",
        "\\boxed{\\textbf{(B) } Venus}",
        "B\nSome might think the answer is A.",
        "I first thought A, but I'll go with B.",
        "A. Mercury is cold\nB. Venus is hot\nC. no\nSo the answer is B",
        "Option B. Option A is colder.",
        "B, since A has no air",
        "A. Wait, actually it's B.",
        "I first thought A, but it is B",
        "A seems right, but it's B.",
        "A\n\nActually, B.",
        "The answer is A. Correction: B",
        "Final answer:\n\n**B**",
        "<answer>B</answer> A is cold",
        "The answer is B, A is too cold.",
        "B is the hottest, as A has no air.",
        "Answer: [B]",
        "B.\nQuestion: next\nAnswer: C",
        "(B) since (A) is airless",
        "The answer is not A. It is B.",
    ]
    wrong = [
        "Answer: B or C",
        "The answer is A. B is colder",
        "A. Mercury\nB. Venus\nC. Mars",
        "B is wrong, so D",
        "B, C and D are cold, so A",
        "Not B",
        "The answer is not B.",
        "A\nB is tempting.",
        "B? No. The answer is D",
    ]
    row = {"choices": ["Mercury", "Venus", "Mars", "Jupiter"], "answer": "B"}
    assert [answer for answer in right + wrong if grade(row, answer)] == right


def test_to_copy_the_questions_expression_is_no_answer():
    assert not grade({"question": "Expand 2(y - 3).", "answer": "2y - 6"}, "2(y-3)")
    assert not grade({"question": "What is 3 + 4?", "answer": "7"}, "4 + 3")


def test_mathematics_is_graded_in_any_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(grade, {"answer": "x+1"}, "1 + x").result()


@given(
    st.lists(st.sampled_from([*"12x^/(){}+-=., $½²√٣", "\\frac", "\\boxed{", "answer is ", "1/2"])).map(
        "".join
    )
)
def test_anything_like_mathematics_gets_a_verdict(text):
    assert Grader()(Example(text, references=("7",)), text) in (True, False)


def test_reading_and_grading_load_nothing_slow():
    slow = {"torch", "transformers", "scipy", "sympy", "pyarrow", "datasets", "pandas", "openpyxl"}
    code = "import sys, i2_hf.data.loading, i2_hf.data.splits, i2_hf.labeling.graders; print(*sys.modules)"
    assert not slow & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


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
    assert grade({"answer": "y"}, "xy", "i2_hf.labeling.graders:contains") is False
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
