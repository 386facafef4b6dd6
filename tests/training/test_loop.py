import json
import signal
import subprocess
import sys

import pytest
import torch

pytest.importorskip("accelerate")

from tests.training.regression import Regression, flat, settings
from tsrt import InputError
from tsrt.training import Lora, checkpoints, train
from tsrt.training.objective import draw


def weights_after(objective=None, folder=None, resume=False, **changes):
    objective = objective or Regression()
    train(objective, settings(**changes), folder, resume=resume)
    return flat(objective.model)


def logged(folder):
    records = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [{k: v for k, v in record.items() if k != "seconds"} for record in records]


@pytest.mark.parametrize(
    "changes", [{}, {"micro_batch_size": 3}, {"gradient_checkpointing": True}], ids=str
)
def test_updates_are_those_of_a_plain_adamw_loop(device, changes):
    plain = Regression()
    groups = [
        {"params": [p for p in plain.model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in [(2, 0.1), (1, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=6)
    for step in range(6):
        plain.errors(plain.model, [d.example for d in draw(40, 7, 0, step)]).mean().backward()
        torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    actual = weights_after(weight_decay=0.1, keep="last", device=device.type, **changes)
    torch.testing.assert_close(actual, flat(plain.model), atol=1e-5, rtol=0)


def test_gradient_checkpointing_runs_blocks_again_with_the_same_dropout():
    calls, results = [], []
    for again in (False, True):
        objective = Regression(dropout=0.3)
        objective.model.blocks[0].mix.register_forward_pre_hook(lambda *_: calls.append(1))
        results.append(weights_after(objective, gradient_checkpointing=again))
    assert torch.equal(*results)
    assert len(calls) == 2 * (6 + 4) + 6  # steps and validations, then the second passes


def test_each_epoch_draws_every_example_once_with_new_seeds():
    draws = [one for step in range(10) for one in draw(15, 3, 0, step)]
    first, second = ([one.example for one in draws[start : start + 15]] for start in (0, 15))
    assert sorted(first) == sorted(second) == list(range(15))
    assert first != second
    assert len({one.seed for one in draws}) == 30


@pytest.mark.parametrize("lora", [None, Lora()])
def test_the_untuned_weights_are_kept_if_they_validate_best(lora):
    objective = Regression(validation_sign=-1)
    before = flat(objective.model)
    result = train(objective, settings(steps=50, patience=2, lora=lora))
    assert (result.kept_step, result.steps) == (0, 4)
    assert torch.equal(flat(objective.model), before)


def test_the_best_weights_are_kept_from_the_middle_of_a_run():
    objective, scores = Regression(), iter([float("nan"), 2.0, 1.0, 3.0])
    objective.validate = lambda: {"loss": next(scores)}
    kept = weights_after(objective, schedule="constant")
    assert torch.equal(kept, weights_after(steps=4, schedule="constant", keep="last"))


def test_lora_leaves_a_plain_merged_model_and_an_adapter_that_peft_loads(tmp_path):
    peft = pytest.importorskip("peft")
    objective, untuned = Regression(), Regression().model
    weights_after(objective, tmp_path, lora=Lora(rank=2), keep="last")
    before, after = untuned.state_dict(), objective.model.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {"blocks.0.mix.weight", "blocks.1.mix.weight"}
    loaded = peft.PeftModel.from_pretrained(untuned, tmp_path / "adapter")
    torch.testing.assert_close(loaded(objective.x), objective.model(objective.x))


def test_lora_takes_named_layers_and_refuses_names_that_match_nothing():
    objective, before = Regression(), Regression().model.state_dict()
    weights_after(objective, lora=Lora(targets=("first",), train_fully=("last",)), keep="last")
    after = objective.model.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {"first.weight", "last.weight", "last.bias"}
    with pytest.raises(InputError, match="nothing trainable is named 'mi'"):
        weights_after(lora=Lora(targets=("mi",)))


def test_both_logs_hold_every_step_once_after_a_resume(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        weights_after(Interrupted(5), tmp_path, save_every=3, tensorboard=True)
    result = train(Regression(), settings(tensorboard=True), tmp_path, resume=True)
    events = reading.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [record["step"] for record in logged(tmp_path)] == list(range(7))
    losses = {record["step"]: record["loss"] for record in result.history[1:]}
    assert [event.step for event in events.Scalars("loss")] == list(losses)
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([*losses.values()])


class Interrupted(Regression):
    def __init__(self, step, **options):
        super().__init__(**options)
        self.last_step = step

    def prepare(self, draws):
        if draws[0].step == self.last_step:
            raise KeyboardInterrupt
        return super().prepare(draws)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("lora", [None, Lora(dropout=0.2)])
def test_an_interrupted_run_resumes_exactly(device, tmp_path, monkeypatch, lora, sign):
    monkeypatch.setattr(checkpoints, "FILE_BYTES", 1000)
    data = {"dropout": 0.2, "validation_sign": sign}
    options = {"lora": lora, "save_every": 3, "device": device.type}
    with pytest.raises(KeyboardInterrupt):
        weights_after(Interrupted(4, **data), tmp_path, **options)
    resumed = weights_after(Regression(**data), tmp_path, resume=True, **options)
    assert torch.equal(resumed, weights_after(Regression(**data), **options))


KILLED_IN_MID_SAVE = """
import os, signal, sys
from tests.training.regression import Regression, settings
from tsrt.training import checkpoints, train

def save_half(tensors, path, save=checkpoints.save_file):
    save(tensors, path)
    if any(path.parents[2].glob("step-*")):
        os.truncate(path, path.stat().st_size // 2)
        assert "transformers" not in sys.modules
        os.kill(os.getpid(), signal.SIGKILL)

checkpoints.save_file = save_half
train(Regression(dropout=0.2), settings(save_every=2), sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_in_mid_save_resumes_to_the_same_weights(tmp_path, pytestconfig):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    command = [sys.executable, "-c", KILLED_IN_MID_SAVE, broken]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert len(list(broken.glob("checkpoints/.tsrt-*/draft/*.safetensors"))) == 1

    resumed = weights_after(Regression(dropout=0.2, seed=5), broken, resume=True, save_every=2)
    assert torch.equal(resumed, weights_after(Regression(dropout=0.2), whole))
    assert logged(broken) == logged(whole)
    left = sorted(path.name for path in (broken / "checkpoints").rglob("*"))
    assert left == ["000.safetensors", "state.json", "step-000006"]


def test_a_folder_is_never_mixed_with_another_run(tmp_path):
    weights_after(None, tmp_path, lora=Lora())
    with pytest.raises(InputError, match="already holds a run"):
        weights_after(None, tmp_path, lora=Lora())
    with pytest.raises(InputError, match="its batch_size is 7, and this one's is 8"):
        weights_after(None, tmp_path, resume=True, lora=Lora(), batch_size=8)
    with pytest.raises(InputError, match="model checksum"):
        weights_after(Regression(seed=1), tmp_path, resume=True, lora=Lora())


@pytest.mark.parametrize("name", ["state.json", "000.safetensors"])
def test_a_damaged_checkpoint_is_refused(tmp_path, name):
    weights_after(None, tmp_path)
    (file,) = tmp_path.glob(f"checkpoints/*/{name}")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        weights_after(None, tmp_path, resume=True)


def test_a_gradient_that_is_not_finite_stops_the_run_and_spares_the_weights():
    objective = Regression()
    objective.y[:40], before = torch.nan, flat(objective.model)
    with pytest.raises(InputError, match="not finite at step 1"):
        weights_after(objective)
    assert torch.equal(flat(objective.model), before)


def test_training_leaves_the_callers_random_numbers_alone():
    objective = Regression(dropout=0.2)
    state = torch.get_rng_state()
    weights_after(objective)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_run_that_was_refused_at_its_start_leaves_its_folder_free(tmp_path):
    class Refused(Regression):
        def validate(self):
            raise InputError("Make validation longer.")

    with pytest.raises(InputError, match="longer"):
        weights_after(Refused(), tmp_path)
    assert weights_after(folder=tmp_path).equal(weights_after())
