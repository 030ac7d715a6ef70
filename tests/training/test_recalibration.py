import copy

import pytest
import torch
from transformers import pipeline

from i2_hf import calibrate, evaluate_probe
from tests import tiny


def fresh():
    return tiny.questions(400, start=3000)


def chat(row):
    return [{"role": "user", "content": row["question"]}]


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_calibration_adapts_a_copy(trained, method):
    # A new domain in which three right answers in four have become wrong.
    harder = [row if n % 4 == 0 else row | {"answer": "other"} for n, row in enumerate(fresh())]
    config, weights = copy.deepcopy(trained.config.to_dict()), copy.deepcopy(trained.state_dict())
    adapted = calibrate(trained, harder[:200], method=method)

    before, after = (evaluate_probe(model, harder[200:]) for model in (trained, adapted))
    assert after["ece"] < 0.1 < 0.2 < before["ece"]
    assert after["auroc"] == before["auroc"]
    assert trained.config.to_dict() == config
    torch.testing.assert_close(trained.state_dict(), weights)


def test_a_threshold_is_saved_and_reported_everywhere(trained, tmp_path):
    guarded = calibrate(trained, fresh()[:300], max_risk=0.3)
    guarded.save_pretrained(tmp_path)
    rows = fresh()[300:]
    answers = guarded.answer([row["question"] for row in rows])
    assert {answer.abstained for answer in answers} == {True, False}
    assert all(a.abstained == (a.confidence <= guarded.config.abstention["confidence"]) for a in answers)
    assert all(answer.text for answer in answers if answer.confidence)

    records = pipeline("text-generation", model=str(tmp_path))(list(map(chat, rows)), batch_size=50)
    assert [record["abstained"] for [record] in records] == [answer.abstained for answer in answers]
    results = evaluate_probe(guarded, rows)
    assert results["coverage"] == sum(not answer.abstained for answer in answers) / 100
    assert results["risk"] <= 0.3


def test_an_unreachable_risk_fails_and_names_one_that_is_reachable(trained):
    with pytest.raises(ValueError, match=r"risk of \d+% at best.*More rows") as caught:
        calibrate(trained, fresh()[:120], max_risk=0.01)
    reachable = int(str(caught.value).split("risk of ")[1].split("%")[0]) / 100
    assert calibrate(trained, fresh()[:120], max_risk=reachable).config.abstention


def test_rows_that_trained_the_probe_and_repeated_rows_certify_nothing(trained, states):
    used = [row.example.row for split in ("train", "validation") for row in states[split].rows if row.text]
    with pytest.warns(UserWarning, match=f"Left out {len(used)} rows"):
        assert calibrate(trained, used + fresh()[:150] * 2, max_risk=0.45).config.abstention["rows"] == 150
    with pytest.raises(ValueError, match="Too few rows"):
        calibrate(trained, used)
    with pytest.raises(ValueError, match=f"{len(used)} of these {len(used)} rows trained"):
        evaluate_probe(trained, used)


@pytest.mark.filterwarnings("ignore:.* rows give a rough calibration")
def test_unfamiliar_data_is_flagged_until_the_probe_is_calibrated_on_it(trained):
    log = [{"question": f"ZYX, WVU; {n} " * 4, "response": "cd", "mark": n % 2} for n in range(200)]
    assert not evaluate_probe(trained, fresh())["unfamiliar"]
    with pytest.warns(UserWarning, match=r"unlike the probe's training data.*calibrate"):
        assert evaluate_probe(trained, log)["unfamiliar"]
    assert not evaluate_probe(calibrate(trained, log[::3]), log[1::3])["unfamiliar"]


@pytest.mark.parametrize(
    "options", [{"max_risk": 20}, {"max_risk": 0.2, "risk_probability": 1}, {"method": "beta"}]
)
def test_bad_options_are_refused(trained, options):
    with pytest.raises(ValueError, match=r"between 0 and 1|platt or isotonic"):
        calibrate(trained, fresh(), **options)
