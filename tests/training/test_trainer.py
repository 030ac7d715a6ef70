import copy

import pytest
import torch
from transformers import TrainerCallback

from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from i2_hf.errors import CalibrationWarning
from tests import tiny


def test_training_moves_the_probe_alone_and_learns(states, tmp_path):
    model = tiny.inspector(text=True)
    bare, probe = copy.deepcopy(model.language_model), copy.deepcopy(model.probe)
    passes = tiny.count_passes(model)
    trainer = tiny.trainer(model, states, tmp_path, learning_rate=0.02)
    trainer.train()

    assert not passes
    torch.testing.assert_close(model.language_model.state_dict(), bare.state_dict(), atol=0, rtol=0)
    assert model.language_model.generation_config == bare.generation_config
    assert not any(map(torch.equal, model.probe.parameters(), probe.parameters()))
    assert evaluate_probe(model, states["test"])["auroc"] > 0.8

    logs = [log for log in trainer.state.log_history if "loss" in log]
    assert logs[0]["loss"] == pytest.approx(logs[0]["contrastive_loss"] + logs[0]["cross_entropy_loss"])
    assert logs[-1]["cross_entropy_loss"] < logs[0]["cross_entropy_loss"]
    assert {"eval_ece", "eval_auroc", "eval_accuracy", "eval_brier"} <= trainer.evaluate().keys()


def test_the_best_checkpoint_is_kept(states, tmp_path):
    class Ruin(TrainerCallback):
        def on_epoch_begin(self, args, state, control, model, **kwargs):
            if state.epoch == 2:
                model.probe.head.weight.data *= -5

    trainer = tiny.trainer(
        tiny.inspector(text=True), states, tmp_path, {"callbacks": [Ruin()]}, num_train_epochs=3
    )
    trainer.train()
    aurocs = [log["eval_auroc"] for log in trainer.state.log_history if "eval_auroc" in log]
    assert trainer.evaluate()["eval_auroc"] == aurocs[1] != aurocs[2]


def test_a_resumed_run_gives_the_same_probe(states, tmp_path):
    class Interrupt(TrainerCallback):
        def on_epoch_begin(self, args, state, control, **kwargs):
            if state.epoch == 2:
                raise KeyboardInterrupt

    unbroken, resumed = tiny.inspector(text=True), tiny.inspector(text=True)
    tiny.trainer(unbroken, states, tmp_path / "a", num_train_epochs=4).train()
    with pytest.raises(KeyboardInterrupt):
        tiny.trainer(
            tiny.inspector(text=True),
            states,
            tmp_path / "b",
            {"callbacks": [Interrupt()]},
            num_train_epochs=4,
        ).train()
    tiny.trainer(resumed, states, tmp_path / "b", num_train_epochs=4).train(resume_from_checkpoint=True)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_missing_splits_are_set_aside_from_the_training_rows(states, tmp_path):
    trainer = tiny.trainer(
        tiny.inspector(text=True), states, tmp_path, {"eval_dataset": None, "calibration_dataset": None}
    )
    trainer.train()
    parts = [trainer.train_dataset, trainer.eval_dataset, trainer.calibration_dataset]
    asked = [row.example.question for part in parts for row in part.rows]
    assert len(asked) == len(set(asked)) > len(trainer.train_dataset) > 100
    assert trainer.model.config.results["n"] == len(parts[2])
    assert trainer.model.config.calibration["probe"]["rows"] == len(parts[1]) + len(parts[2])


@pytest.mark.parametrize("preset", ["paper-cnn", "paper-transformer"])
def test_the_papers_presets_train(preset, tmp_path):
    from i2_hf import collect_states

    model = tiny.inspector(text=True, preset=preset)
    states = collect_states(model, tiny.questions(60), max_new_tokens=6)
    before = next(model.probe.encoder.parameters()).clone()
    # 33 rows leave a last batch of one, which batch normalisation cannot take as it is.
    splits = {"train_dataset": states["train"][:33]}
    trainer = tiny.trainer(model, states, tmp_path, splits, num_train_epochs=1, save_only_model=True)
    trainer.train()
    trainer.save_model()
    assert not torch.equal(next(model.probe.encoder.parameters()), before)
    loaded = InternalInspectorForCausalLM.from_pretrained(tmp_path, base_model=model.language_model)
    assert loaded.answer("Why?") == model.answer("Why?")


def test_rows_that_do_not_fit_are_refused(states, tmp_path):
    model = tiny.inspector(text=True)
    with pytest.raises(ValueError, match="both fit the probe and calibrate it"):
        tiny.trainer(model, states, tmp_path, {"calibration_dataset": states["validation"]})
    with pytest.raises(ValueError, match="collect_states"):
        tiny.trainer(model, states, tmp_path, {"train_dataset": tiny.questions()})
    with pytest.raises(ValueError, match="lack states"):
        tiny.trainer(tiny.inspector(text=True, layers=[0]), states, tmp_path)
    right = states["train"].select(states["train"].correct.nonzero()[0])
    with pytest.raises(ValueError, match="all right or all wrong"):
        tiny.trainer(model, states, tmp_path, {"train_dataset": right})


@pytest.mark.parametrize(("metric", "greater"), [("f1", True), ("eval_ece", False)])
def test_each_metric_picks_the_best_checkpoint_in_its_own_direction(metric, greater, states, tmp_path):
    settings = {"metric_for_best_model": metric, "num_train_epochs": 3, "learning_rate": 0.02}
    trainer = tiny.trainer(tiny.inspector(text=True), states, tmp_path, **settings)
    trainer.train()
    name = f"eval_{metric.removeprefix('eval_')}"
    seen = [log[name] for log in trainer.state.log_history if name in log]
    assert len(set(seen)) > 1
    assert trainer.state.best_metric == (max if greater else min)(seen)


@pytest.mark.parametrize("saving", [{}, {"save_steps": 1000}])
def test_evaluating_by_steps_keeps_the_best_weights(saving, states, tmp_path):
    class Ruin(TrainerCallback):
        def on_step_begin(self, args, state, control, model, **kwargs):
            if state.global_step == 8:
                model.probe.head.weight.data *= -5

    steps = {"eval_strategy": "steps", "eval_steps": 4, "max_steps": 12}
    trainer = tiny.trainer(
        tiny.inspector(text=True), states, tmp_path, {"callbacks": [Ruin()]}, **steps | saving
    )
    trainer.train()
    aurocs = [log["eval_auroc"] for log in trainer.state.log_history if "eval_auroc" in log]
    assert trainer.evaluate()["eval_auroc"] == aurocs[1] != aurocs[2]


@pytest.mark.parametrize("batch", [32, 1000])
def test_dropping_the_last_batch_still_trains_and_evaluates_every_row(batch, states, tmp_path):
    settings = {"dataloader_drop_last": True, "per_device_train_batch_size": batch, "num_train_epochs": 1}
    trainer = tiny.trainer(tiny.inspector(text=True), states, tmp_path, **settings)
    assert trainer.train().global_step == max(1, len(trainer.train_dataset) // batch)
    assert len(trainer.predict(states["test"]).predictions) == len(states["test"])


def test_the_trainers_card_keeps_ours_and_the_users_text(trained, states, tmp_path):
    trained.save_pretrained(tmp_path)
    card = tmp_path / "README.md"
    card.write_text(card.read_text() + "\nMy own notes.\n")
    tiny.trainer(trained, states, tmp_path).create_model_card(tags="my-tag")
    assert all(words in card.read_text() for words in ("My own notes.", "AUROC", "my-tag"))


def test_rows_of_an_earlier_training_never_certify(trained, states, tmp_path):
    splits = {"train_dataset": states["test"], "calibration_dataset": states["train"] + states["calibration"]}
    with pytest.warns(CalibrationWarning, match="fitted this probe before"):
        trainer = tiny.trainer(trained, states, tmp_path, splits, max_risk=0.9, num_train_epochs=1)
    trainer.train()
    assert trained.config.abstention["rows"] == len(states["calibration"])


def test_the_language_models_folder_is_no_place_for_checkpoints(trained, states, base_folder):
    with pytest.raises(OSError, match="model"):
        tiny.trainer(trained, states, base_folder)
