"""Windows, the reward, and `tsrt train coco` and `tsrt eval coco` on small random models."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

import tsrt
from tests.context.scripted import Gullible, ScriptedLLM, foretelling
from tsrt.cli.noted import read_data_sets
from tsrt.context import evaluation, training
from tsrt.context.config import CocoConfig
from tsrt.context.language import forecast_gains
from tsrt.context.windows import DataSet, held_out_windows, training_windows
from tsrt.data.options import ReadOptions

SAVED = Path(__file__).parents[1] / "saved" / "context-forecaster"
HORIZON, STEPS = 3, 100
VALUES = np.random.default_rng(0).normal(10, 2, STEPS).round(2)
DAYS = pd.date_range("2024-01-01", periods=STEPS)
TABLE = pd.DataFrame({"day": DAYS, "sales": VALUES})
NOTES = pd.DataFrame(
    {"date": DAYS[:-1], "text": [foretelling(VALUES[s:][:HORIZON]) for s in range(1, STEPS)]}
)
STAGE = "steps = 2\nbatch_size = 2\nlearning_rate = 1e-2\nkeep = 'last'\ntensorboard = false\n"
CONFIG = f"""
llm = '{SAVED / "llm"}'
forecaster = '{SAVED / "forecaster"}'
context_length = 32
validation_windows = 2
prompt = {{ style = "compact", values = 4, note_steps = 1 }}
[warm_start]\n{STAGE}
[grpo]\n{STAGE}rollouts = 3\nlora = {{ rank = 2 }}
[tuning]\n{STAGE}lora = {{ rank = 2, targets = ["qkv", "out", "head.down"] }}
"""


@pytest.fixture(scope="module")
def data():
    return DataSet.read(TABLE, NOTES, HORIZON, name="shop")


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """A folder that has seen all of `data`."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "tiny.toml").write_text(CONFIG)
    training.train_coco(data, folder / "coco", folder / "tiny.toml", holdout=0)
    return folder / "coco"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("shop.csv", index=False)
    NOTES.to_csv("notes.csv", index=False)
    NOTES.assign(foresight=HORIZON).to_csv("written.csv", index=False)
    Path("tiny.toml").write_text(CONFIG)
    entry = "[[data]]\nfile = 'shop.csv'\nnotes = '{0}.csv'\nname = '{0}'\nhorizon = {1}\n"
    Path("mixed.toml").write_text(entry.format("notes", 3) + entry.format("written", 2))


def test_training_validation_and_holdout_share_no_future(data):
    train, validation = training_windows([data], 0.2, 16, 32)
    held = held_out_windows(data, 0.2, 16, 32)
    first, second, third = (part.places[:, 3] for part in (train, validation, held))
    assert (first.min(), third.min(), third.max()) == (16, 80, STEPS - HORIZON)
    assert first.max() + HORIZON == second.min()
    assert second.max() + HORIZON == third.min()
    case, actual = held[0]
    np.testing.assert_array_equal([*case.values, *actual], VALUES[48:83])
    assert case.notes[-1].step == 31
    assert case.notes[-1].text == foretelling(actual)
    assert case.times[32] == DAYS[80]


def test_a_window_needs_a_recent_note_and_a_known_future():
    table = TABLE.assign(sales=np.where(np.arange(STEPS) == 55, np.nan, VALUES))
    windows = held_out_windows(DataSet.read(table, NOTES[49:50], HORIZON), 1, 8, 32)
    assert windows.places[:, 3].tolist() == [50, 51, 52, 57]


def test_the_reward_is_the_forecasters_gain_from_one_batch(data):
    class Counting(Gullible):
        calls = 0

        def forecast(self, tasks, request):
            self.calls += 1
            return super().forecast(tasks, request)

    windows, backbone = list(held_out_windows(data, 0.2, 16, 32).spread(2)), Counting()
    errors = [actual - case.values.mean() for case, actual in windows]
    answers = [
        windows[0].actual - np.outer([0, 1, 3], errors[0]),
        windows[1].actual + 0.5 * errors[1][None],
    ]
    first, second = forecast_gains(tsrt.Forecaster(backbone), windows, answers)
    np.testing.assert_allclose([*first, *second], [1, 0, -0.5, 1 / 3], atol=1e-9)
    assert backbone.calls == 1


@pytest.mark.filterwarnings("ignore:The text for")
def test_shuffling_removes_the_gain_from_good_notes(data, monkeypatch):
    monkeypatch.setattr(tsrt.Forecaster, "from_pretrained", lambda *_: tsrt.Forecaster(Gullible()))
    result = evaluation.evaluate_coco(data, llm=ScriptedLLM(), windows=18)
    table = result.table().set_index("method")
    errors = [VALUES[at:][:HORIZON] - VALUES[:at].mean() for at in range(80, 98)]
    assert table.loc["numbers only", "shop"] == pytest.approx(np.abs(errors).mean())
    for method in "CoCo", "CoCo, full trust", "LLM only", "forecast covariate alone":
        assert table.loc[method, "relative_mae"] < 1e-6
        assert table.loc[method, "average_rank"] <= 4
    assert table.loc["shuffled text, full trust", "relative_mae"] > 1.2
    assert table.loc["shuffled text", "relative_mae"] > 0.95


def test_only_the_chosen_methods_are_asked_for(data, monkeypatch):
    monkeypatch.setattr(tsrt.Forecaster, "from_pretrained", lambda *_: tsrt.Forecaster(Gullible()))
    llm = ScriptedLLM()
    table = evaluation.evaluate_coco(data, llm=llm, windows=3, methods=["LLM only"]).table()
    assert (table["method"].tolist(), len(llm.prompts)) == (["numbers only", "LLM only"], 3)
    with pytest.raises(tsrt.InputError, match=r"no method 'coco'\. Use 'numbers only'"):
        evaluation.evaluate_coco(data, llm=llm, methods=["coco"])


def test_intervals_are_paired_and_as_wide_as_the_normal_ones():
    rng = np.random.default_rng(0)
    wide, narrow = rng.normal(0.8, 0.2, 400), rng.normal(-0.1, 0.01, 400)
    mae = {"numbers only": np.ones(400), "step 1 alone": wide, "CoCo": wide + narrow}
    rows = pd.DataFrame(mae).rename_axis("window").reset_index()
    rows = rows.melt("window", var_name="method", value_name="mae").assign(data_set="a", trust=1)
    result = evaluation.Evaluation(rows, pd.DataFrame({"before": wide, "after": wide + narrow}))
    row = result.table().loc[1, ["relative_mae", "low", "high"]]
    change = result.changes()["step 1 alone", "CoCo"]
    for found, values in (row, wide), (change, narrow), (result.reward_gain(), narrow):
        errors = (np.array(found, dtype=float) - values.mean()) / (values.std() / 20)
        np.testing.assert_allclose(errors, [0, -1.96, 1.96], atol=0.2)


def test_the_commands_train_on_mixed_notes_and_score_each_stage(files, run_tsrt, device):
    train = "train", "coco", "mixed.toml", "--config", "tiny.toml", "--device", device, "--out", "m"
    code, out, err = run_tsrt(*train)
    assert code == 0, err
    assert set(pd.read_csv(io.StringIO(out))["stage"]) == {"warm_start", "grpo", "tuning"}
    assert "from series with model-written notes" in err
    assert "already holds a model" in run_tsrt(*train)[2]

    Path("m").rename("moved")
    assert tsrt.Forecaster.from_pretrained("moved").default_context_length == 32
    score = "eval", "coco", "shop.csv", "--horizon", 3, "--model", "moved", "--windows", 2
    code, out, err = run_tsrt(*score, "--notes", "notes.csv")
    assert code == 0, err
    mae = pd.read_csv(io.StringIO(out), index_col="method")["shop"]
    stages = ["no tuning", "warm start alone", "step 1 alone", "step 2 alone", "CoCo, full trust"]
    assert mae[stages].nunique() == 5
    assert mae["numbers only"] != mae["numbers only, tuned"]
    assert "GRPO took the mean reward" in err
    assert "training saw" not in err
    _, unseen, err = run_tsrt(*score, "--notes=notes.csv", "--holdout=.5", "--method=LLM only")
    assert "so those are left out" in err
    assert pd.read_csv(io.StringIO(unseen))["shop"][0] == pytest.approx(mae["numbers only"])
    assert "shown the future" in run_tsrt(*score, "--notes", "written.csv")[2]


def test_a_resumed_run_ends_as_an_unbroken_one(files, data, monkeypatch):
    training.train_coco(data, "whole", "tiny.toml")
    with monkeypatch.context() as patch:
        patch.setattr(training, "reward", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            training.train_coco(data, "broken", "tiny.toml")
    with pytest.raises(tsrt.InputError, match="already holds a run"):
        training.train_coco(data, "broken", "tiny.toml")
    Path("other.toml").write_text("samples = 3" + CONFIG)
    with pytest.raises(tsrt.InputError, match="holds another run"):
        training.train_coco(data, "broken", "other.toml", resume=True)
    training.train_coco(data, "broken", "tiny.toml", resume=True)
    for part in "llm", "forecaster":
        whole, resumed = (load_file(f"{f}/{part}/model.safetensors") for f in ("whole", "broken"))
        assert all(whole[key].equal(resumed[key]) for key in whole)
    assert json.loads(Path("whole/config.json").read_text())["prompt"]["style"] == "compact"


def test_the_shipped_configurations():
    paper, cpu = CocoConfig.load("paper"), CocoConfig.load("cpu")
    assert (paper.grpo.lora.rank, paper.grpo.lora.alpha, len(paper.grpo.lora.targets)) == (
        32,
        64,
        7,
    )
    assert (paper.tuning.lora.rank, paper.tuning.lora.alpha) == (8, 16)
    assert (paper.prompt.style, paper.warm_start) == ("published", None)
    assert list(cpu.stages()) == ["warm_start", "grpo", "tuning"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop.csv", "--horizon=3"], "needs --notes"),
        (["mixed.toml", "--horizon=3"], "in mixed.toml itself"),
        (["tiny.toml"], "lists no data set"),
        (["mixed.toml", "--config=gpu"], "Cannot read gpu"),
        (["mixed.toml", "--holdout=1"], "no window before the holdout"),
        (["mixed.toml", "--holdout=20"], "a share of each series"),
        (["mixed.toml", "--out=shop.csv"], "is a file"),
        (["mixed.toml", "--precision=int8"], "one of auto, float32, bfloat16"),
    ],
)
def test_bad_input_is_refused_before_any_model_loads(files, run_tsrt, arguments, message):
    code, _, err = run_tsrt("train", "coco", "--out=m", *arguments)
    assert code == 2
    assert message in err


@pytest.mark.parametrize(("day_first", "step"), [(True, 31), (False, 1)])
def test_the_order_of_dates_reaches_the_notes(files, day_first, step):
    (notes := Path("unsure.csv")).write_text("date,text\n01/02/2024,A strike is on.\n")
    (command,) = read_data_sets(
        Path("shop.csv"), [notes], 3, ReadOptions(day_first=day_first), "allow"
    )
    for data in command, DataSet.read(TABLE, notes, 3, day_first=day_first):
        assert data.notes[0].notes[0].step == step


def test_step_2_resumes_only_with_the_same_data(files, data, monkeypatch):
    config = replace(CocoConfig.load("tiny.toml"), warm_start=None, grpo=None)
    with monkeypatch.context() as patch:
        patch.setattr(training._Run, "_save", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            training.train_coco(data, "m", config)
    for table, notes in (TABLE.assign(sales=-VALUES), NOTES), (TABLE, NOTES.assign(text="Up.")):
        with pytest.raises(tsrt.InputError, match="the same data"):
            training.train_coco(DataSet.read(table, notes, HORIZON), "m", config, resume=True)
    training.train_coco(DataSet.read("shop.csv", "notes.csv", HORIZON), "m", config, resume=True)


def refuses_to_score(data, model, **loading):
    with pytest.raises(tsrt.InputError, match="training saw"):
        evaluation.evaluate_coco(data, model, **loading)


def test_neither_model_is_scored_on_its_training_data(trained, data):
    refuses_to_score(data, trained / "forecaster", llm=ScriptedLLM())
    for llm in trained, trained / "llm", trained / "training/warm_start/llm":
        refuses_to_score(data, SAVED / "forecaster", llm=llm)
    for model, llm in (trained, ScriptedLLM()), (SAVED / "forecaster", trained):
        with pytest.raises(tsrt.InputError, match="data that it has seen"):
            tsrt.backtest(tsrt.ContextForecaster.from_pretrained(model, llm=llm), TABLE, HORIZON)


def test_saving_keeps_the_record_of_training(trained, data, tmp_path):
    own = shutil.copytree(trained, tmp_path / "own")
    coco = tsrt.ContextForecaster.from_pretrained(own)
    for folder in tmp_path / "copy", own:
        coco.save_pretrained(folder)
        assert (folder / "config.json").read_text() == (trained / "config.json").read_text()
        refuses_to_score(data, SAVED / "forecaster", llm=folder)
    untrained = tsrt.ContextForecaster.from_pretrained(SAVED)
    untrained.save_pretrained(tmp_path / "copy")
    assert not tsrt.ContextForecaster.from_pretrained(tmp_path / "copy").seen_in_training
    with pytest.raises(tsrt.InputError, match="holds another language model"):
        untrained.save_pretrained(own)


def test_training_inherits_its_starting_llms_record(trained, data, files):
    config = replace(CocoConfig.load("tiny.toml"), llm=str(trained / "llm"), grpo=None, tuning=None)
    other = DataSet.read(pd.DataFrame({"day": DAYS, "other": -VALUES}), NOTES, HORIZON)
    training.train_coco(other, "m", config)
    refuses_to_score(data, "m")
