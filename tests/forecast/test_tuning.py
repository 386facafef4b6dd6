import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from tsrt import InputError, InputWarning
from tsrt.forecast.panels import as_panel
from tsrt.forecast.splits import split_by_time
from tsrt.forecast.tuning import fine_tune

pytest.importorskip("accelerate")
pytest.importorskip("peft")

HORIZON = 8
COLUMNS = {"target": "load", "covariates": ["heat"], "known_covariates": ["shift"]}
QUICK = {"steps": 6, "batch_size": 8, "learning_rate": 3e-3, "validate_every": 3, "holdout": 40}


@pytest.fixture(scope="module")
def base(tiny_chronos):
    return tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")


def loads(length=200, seed=0):
    """A rising series: that the future lies above the past is learnt in a few steps."""
    rng = np.random.default_rng(seed)
    shift = rng.choice(["day", "night"], length)
    return pd.DataFrame(
        {
            "date": pd.date_range("2023-01-01", periods=length),
            "load": np.arange(length) / 20 + (shift == "day") + 0.1 * rng.normal(size=length),
            "shift": shift,
            "heat": rng.normal(size=length),
        }
    )


def tune(base, frame, **options):
    return fine_tune(base, frame, HORIZON, **QUICK | COLUMNS | options)


def changed(one, other):
    theirs = other.model.state_dict()
    return {key for key, ours in one.model.state_dict().items() if not ours.equal(theirs[key])}


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    """Saved, loaded, saved and loaded again: what it has seen must survive all that."""
    first, second = (tmp_path_factory.mktemp("tuned") for _ in range(2))
    assert tune(base, loads(), out=first).holdout_start == "2023-06-10"
    tsrt.Forecaster.from_pretrained(first).save_pretrained(second)
    return tsrt.Forecaster.from_pretrained(second, "cpu", "float32")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", ["lora", "full"])
def test_tuning_learns_and_saves_what_it_kept(tiny_chronos, tmp_path, device, method, precision):
    base = tsrt.Forecaster.from_pretrained(tiny_chronos, device, precision)
    frame = loads()  # as arrays, since the GPU check has no libraries for reading tables
    past = {name: frame[name].to_numpy() for name in ("heat", "shift")}
    data = {"target": frame["load"], "past_covariates": past, "future_covariates": {"shift": None}}
    result = fine_tune(base, data, HORIZON, method=method, out=tmp_path, **QUICK | {"steps": 12})
    assert result.improved
    assert result.validation_loss[result.kept_step] == min(result.validation_loss.values())
    loaded = tsrt.Forecaster.from_pretrained(tmp_path, device, precision)
    assert not changed(loaded, result.forecaster)
    assert not changed(base, tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu"))
    moved = changed(base, loaded)
    assert "blocks.0.group.attention.qkv.parts.0.weight" in moved
    assert ("blocks.0.up.parts.0.weight" in moved) == (method == "full")
    before, after = (
        tsrt.backtest(model, data, HORIZON, start=result.holdout_start) for model in (base, loaded)
    )
    assert after.overall["WQL"].iloc[0] < 0.9 * before.overall["WQL"].iloc[0]


def test_a_tuned_model_reads_the_history_that_it_was_tuned_at(base, tmp_path, caplog):
    assert tune(base, loads(), context_length=32, out=tmp_path).improved
    tuned = tsrt.Forecaster.from_pretrained(tmp_path, "cpu", "float32")
    values = loads(seed=1)["load"].to_numpy()
    with caplog.at_level("INFO", "tsrt"):
        found = tuned.predict([values], HORIZON)
    assert "cut to the last 32 steps, as it was in tuning" in caplog.text
    np.testing.assert_array_equal(found, tuned.predict([values[-32:]], HORIZON))
    assert np.abs(found - tuned.predict([values], HORIZON, context_length=200)).max() > 0.01
    replayed = tsrt.backtest(tuned, values, HORIZON, windows=1, quantile_levels=[0.1, 0.9])
    np.testing.assert_array_equal(replayed.quantiles, tuned.predict([values[-40:-8]], HORIZON))


def test_the_base_weights_stay_when_tuning_is_worse(base, tmp_path):
    with pytest.warns(InputWarning, match="did not beat the base weights"):
        result = tune(base, loads(), learning_rate=3.0, out=tmp_path)
    assert not result.improved
    kept = tsrt.Forecaster.from_pretrained(tmp_path)
    assert not changed(base, kept)
    assert not kept.model.provenance


def test_held_out_data_changes_nothing(base, tuned):
    frame = loads()
    frame.loc[160:, ["load", "shift", "heat"]] = 1e6, "strike", -1e6
    assert not changed(tune(base, frame).forecaster, tuned)


def test_validation_data_is_not_trained_on(base):
    frame, altered = loads(), loads()
    altered.loc[144:, ["shift", "heat"]] = "strike", 2.0
    altered.loc[144:, "load"] += 0.1
    first, second = (tune(base, data, validate_every=6) for data in (frame, altered))
    assert first.kept_step == second.kept_step == 6
    assert first.validation_loss != second.validation_loss
    assert not changed(first.forecaster, second.forecaster)


def test_the_loss_and_its_gradient_are_chronos_forecastings(tiny_chronos, base):
    chronos = pytest.importorskip("chronos")
    from tsrt.forecast.objective import QuantileLoss, make_batch
    from tsrt.models.chronos2.checkpoint import stored_names
    from tsrt.training import Trainer, TrainingConfig

    rows = np.random.default_rng(0).normal(size=(3, 100)).cumsum(1)
    item = {"target": rows[0], "past_covariates": {"past": rows[1], "known": rows[2]}}
    panel, known = as_panel(item, ["known"], {})
    sizes = {"context_length": 64, "batch_rows": 3, "validation_rows": 3}
    model = tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu").model
    objective = QuantileLoss(model, panel, known, split_by_time(panel, 16, None, 0), **sizes)
    Trainer(objective, TrainingConfig(device="cpu", precision="float32"))
    batch = make_batch(model.config, [(panel.series[0], 50)], known, 64, 16)
    ours = objective.loss(model, batch) / batch.points

    peer, data = chronos.Chronos2Pipeline.from_pretrained(tiny_chronos).model, torch.tensor(rows)
    future, target = data[:, 50:66].float(), data[:, 50:66].float()
    future[:2], target[1:] = torch.nan, torch.nan
    theirs = peer.cpu().eval()(
        data[:, :50].float(),
        group_ids=torch.zeros(3, dtype=torch.long),
        future_covariates=future,
        future_target=target,
    ).loss * (3 / 21)  # it sums over levels, and its mean counts the covariates' rows
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    (ours + theirs).backward()
    for name, stored in stored_names(model).items():
        gradients = model.get_parameter(name).grad, peer.get_parameter(stored).grad
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_dated_series_are_cut_at_the_same_times():
    frame = pd.concat(
        loads()[first:last].assign(site=site)
        for site, first, last in (("a", 0, 200), ("b", 50, 180), ("c", 0, 100))
    )
    panel, _ = as_panel(frame, None, {"id_column": "site"})
    split = split_by_time(panel, HORIZON, validation=16, holdout=20)
    assert split.training_end.tolist() == [144, 94, 100]
    assert split.seen_end.tolist() == [160, 110, 100]
    origins = split.validation_origins(100)
    assert (origins.owners.tolist(), origins.steps.tolist()) == ([0, 0, 1, 1], [144, 152, 94, 102])


def test_more_targets_than_a_batch_and_gaps(base):
    values = np.random.default_rng(0).normal(size=(1, 20, 120))
    values[0, 3, :90], values[0, 4], values[0, 5, ::3] = np.nan, 7.0, np.nan
    assert fine_tune(base, values, HORIZON, **QUICK | {"holdout": 0}).improved


def test_an_interrupted_run_resumes_to_the_same_weights(base, tmp_path, monkeypatch):
    options = {"steps": 3, "validate_every": 1}
    with monkeypatch.context() as patch:
        patch.setattr(tsrt.Forecaster, "save_pretrained", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tune(base, loads(), out=tmp_path, **options)
    with pytest.raises(InputError, match="data checksum"):
        tune(base, loads(seed=1), out=tmp_path, resume=True, **options)
    for other in {"heat": loads(seed=1)["heat"]}, {"shift": loads(seed=1)["shift"]}:
        with pytest.raises(InputError, match="covariates' checksum"):
            tune(base, loads().assign(**other), out=tmp_path, resume=True, **options)
    resumed = tune(base, loads(), out=tmp_path, resume=True, **options)
    assert not changed(resumed.forecaster, tune(base, loads(), **options).forecaster)
    assert not (tmp_path / "training" / "checkpoints").exists()


DISGUISES = {
    "as it was": lambda frame: frame,
    "in other units": lambda frame: frame.assign(load=frame["load"] * 1000),
    "renamed": lambda frame: frame.rename(columns={"load": "y"}),
    "as float32, with no dates": lambda frame: frame["load"].to_numpy(np.float32),
    "cut at both ends": lambda frame: frame["load"].to_numpy()[20:130],
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_a_backtest_refuses_data_that_the_model_was_tuned_on(tuned, disguise):
    data = disguise(loads()[["date", "load"]])
    with pytest.raises(InputError, match="score data that it has seen"):
        tsrt.backtest(tuned, data, HORIZON, windows=6)
    with pytest.warns(InputWarning, match="flatter"):
        assert len(tsrt.backtest(tuned, data, HORIZON, windows=6, allow_seen=True).origins) == 6


@pytest.mark.filterwarnings("error::tsrt.InputWarning")
def test_a_backtest_takes_the_holdout_and_other_data(tuned):
    tsrt.backtest(tuned, loads(), HORIZON, target="load", start="2023-06-10")
    tsrt.backtest(tuned, loads()["load"].to_numpy(), HORIZON, start=160)
    tsrt.backtest(tuned, loads(seed=1)["load"].to_numpy(), HORIZON, start=20)
    with pytest.raises(InputError, match="Start at 2023-06-10 or later"):
        tsrt.backtest(tuned, loads(), HORIZON, target="load", start="2023-06-09")


def test_the_holdout_starts_after_all_that_any_series_saw(base):
    values = loads()["load"]
    frame = pd.concat(
        pd.DataFrame({"id": name, "step": np.arange(200) + first, "load": values + first})
        for name, first in [("a", 0), ("b", 20)]
    )
    tuning = fine_tune(base, frame, HORIZON, **QUICK | {"holdout": 0.2})
    assert tuning.holdout_start == "180"


def test_default_origins_leave_out_what_was_seen(tuned):
    with pytest.warns(InputWarning, match="2 of 4 windows .* left out"):
        result = tsrt.backtest(tuned, loads()[:176], HORIZON, target="load")
    assert result.origins.steps.tolist() == [160, 168]


def test_sparse_counts_are_recognised_and_tuning_twice_remembers_both(tuned):
    counts = np.random.default_rng(0).poisson(0.2, size=(8, 120))
    again = fine_tune(tuned, counts[:4], HORIZON, **QUICK | {"holdout": 0})
    assert again.improved
    for data in counts[:4], loads():
        with pytest.raises(InputError, match="has seen"):
            tsrt.backtest(again.forecaster, data, HORIZON, windows=6)
    assert len(tsrt.backtest(again.forecaster, counts[4:], HORIZON, windows=6).origins) == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "half"}, "lora or full"),
        ({"holdout": 190}, "Tuning needs 214 steps"),
        ({"holdout": 1.5}, "steps or a share"),
        ({"validation": 4}, "at least 8"),
        ({"context_length": 9000}, "at most 8,192"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"resume": True}, "needs the folder"),
    ],
)
def test_bad_input_is_refused(base, options, message):
    with pytest.raises(InputError, match=message):
        tune(base, loads(), **options)


def test_a_model_is_never_overwritten(base, tiny_chronos):
    with pytest.raises(InputError, match="already holds"):
        tune(base, loads(), out=tiny_chronos)
