import io
import sys

import numpy as np
import pandas as pd
import pytest

import tsrt
from tests.study.examples import SERIES, ramps, recipe, write_cases
from tsrt.study import Forecasting, Grid, run_study
from tsrt.study.perturbations import perturbation
from tsrt.study.plot import plot_study

STEPS = np.arange(20.0) * [[1], [-1]]


def task(series=SERIES):
    return Forecasting(series, 6, period=6, holdout=20, training_windows=16)


def test_perturbations_are_the_papers():
    def spoil(name):
        return perturbation(name, 0)(STEPS)

    np.testing.assert_array_equal(spoil("none"), STEPS)
    assert list(spoil("ex-half")[0]) == [*range(10, 20), *range(10)]
    assert sorted(spoil("sf-all")[0]) == list(range(20)) != list(spoil("sf-all")[0])
    assert max(spoil("sf-all")[0, :10]) >= 10
    assert list(spoil("sf-half")[0, 10:]) == list(range(10, 20))
    assert sorted(spoil("sf-half")[0, :10]) == list(range(10)) != list(spoil("sf-half")[0, :10])
    assert np.isin(spoil("masking")[0], range(20)).sum() == (spoil("masking")[0] == 9.5).sum() == 10
    for name in "sf-all", "sf-half", "masking":
        np.testing.assert_array_equal(spoil(name)[0], -spoil(name)[1])


def test_a_row_holds_the_error_on_the_held_out_steps(tiny, tmp_path):
    grid = Grid(models=[str(tiny())], context_lengths=[12, 24], perturbations=["ex-half"])
    results = run_study(task(), grid, tmp_path, recipe())
    mae = tsrt.Forecaster.from_pretrained(tiny(), "cpu", "float32", period=6)
    scale = SERIES[:, :162].std(axis=1, keepdims=True)
    actual = np.stack([SERIES[:, at : at + 6] for at in range(180, 195)])
    for row, length in zip(results.to_dict("records"), [12, 24], strict=True):
        past = np.stack([SERIES[:, at - length : at] for at in range(180, 195)])
        for column, shift in ("MSE", 0), ("ex-half", length // 2):
            found = mae.predict(np.roll(past, shift, -1), 6, [0.5])[..., 0]
            assert row[column] == pytest.approx((((found - actual) / scale) ** 2).mean(), rel=1e-4)
        assert row["context_length"] == length
        assert row["parameters"] == sum(p.numel() for p in mae.model.parameters())


def test_a_study_resumes_and_keeps_to_its_own_data(tiny, tmp_path, monkeypatch):
    def run(*tunes, series=SERIES, out=tmp_path / "study", **settings):
        grid = Grid(models=[str(tiny("vit"))], tunes=tunes, perturbations=[])
        return run_study(task(series), grid, out, recipe(**settings))

    first, trained, train = run("frozen"), [], Forecasting.train
    monkeypatch.setattr(Forecasting, "train", lambda *a: trained.append(a[2].tune) or train(*a))
    pd.testing.assert_frame_equal(run("frozen", "wo-lvm")[:1], first)
    assert trained == ["wo-lvm"]
    with pytest.raises(tsrt.InputError, match="another study: its data checksum"):
        run("frozen", series=SERIES + 1)
    with pytest.raises(tsrt.InputError, match="another study: its seed"):
        run("frozen", seed=1)
    with pytest.raises(tsrt.InputError, match="holds no study"):
        run("frozen", out=tmp_path)


def test_the_plots_label_their_log_axes_with_plain_numbers(monkeypatch):
    labels = []

    def read_labels(figure, path):
        figure.draw_without_rendering()
        labels.extend(text.get_text() for axes in figure.axes for text in axes.get_xticklabels())

    monkeypatch.setattr("tsrt.study.plot.save_figure", read_labels)
    costs = {"train_s": [1, 2000], "test_ms": [0.1, 5], "parameters": [10**7, 10**8]}
    plot_study(pd.DataFrame({"tune": ["norm", "all"], "MSE": [2, 1], **costs}), "MSE", "unused")
    assert {"norm", "all", "0.1", "1,000"} <= set(labels)
    assert not any("$" in label for label in labels)


@pytest.fixture
def files(tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2024-01-01", periods=200, name="day")
    pd.DataFrame(SERIES.T, days, ["a", "b"]).to_csv("table.csv")
    write_cases(tmp_path / "train.ts", *ramps(20))
    write_cases(tmp_path / "test.ts", *ramps(20, seed=1))
    write_cases(tmp_path / "narrow.ts", *ramps(4, channels=1))


def test_the_commands_train_a_forecaster_and_a_classifier(tiny, files, run_tsrt):
    train = ["train", "vision", "--model", tiny("vit"), "--epochs", 2]
    code, out, err = run_tsrt(
        *train, "table.csv", "--horizon=6", "--training-windows=16", "--out=f"
    )
    assert (code, out.splitlines()[0]) == (0, "epoch,MSE,MAE,kept"), err
    assert "period 6" in err
    code, out, _ = run_tsrt("forecast", "table.csv", "--horizon", 6, "--model", "f")
    assert (code, len(out.splitlines())) == (0, 13)
    code, out, err = run_tsrt(*train, "train.ts", "--out", "c")
    assert (code, out.splitlines()[0]) == (0, "epoch,loss,accuracy,kept"), err
    assert list(tsrt.ImageClassifier.from_pretrained("c").classes_) == ["down", "up"]


def test_the_command_studies_classifiers(tiny, files, run_tsrt, tmp_path):
    code, out, err = run_tsrt(
        *["eval", "vision", "train.ts", "--test", "test.ts", "--model", tiny("vit"), "--out", "s"],
        *["--method=line", "--method=mvh", "--epochs=4", "--learning-rate=1e-3", "--batch-size=8"],
    )
    assert code == 0, err
    results = pd.read_csv(io.StringIO(out))
    pd.testing.assert_frame_equal(results, pd.read_csv("s/results.csv"))
    assert list(results["method"]) == ["line", "mvh"]
    assert (results["accuracy"] >= 0.9).all()
    assert (results["ex-half"] <= 0.5).all()  # a ramp's halves, swapped, slope the other way
    assert (tmp_path / "s/results.png").read_bytes().startswith(b"\x89PNG")


def test_a_closed_pipe_loses_no_results(tiny, files, run_tsrt, tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("tsrt.cli.tables._show", closed)
    study = ["eval", "vision", "train.ts", "--test=test.ts", "--epochs=1", "--out=s"]
    with pytest.raises(BrokenPipeError):
        run_tsrt(*study, "--model", tiny("vit"))
    assert {"results.csv", "results.png"} <= {path.name for path in (tmp_path / "s").iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train vision table.csv", "Give --horizon"),
        ("train vision table.csv --horizon 6 --tune lora", "tune must be one of frozen"),
        ("train vision train.ts --context-length 6", "--context-length does not apply"),
        ("eval vision train.ts", "--test FILE"),
        ("eval vision train.ts --test narrow.ts", "1 channel"),
        ("eval vision table.csv --horizon 6 --test test.ts", "--test is for cases"),
        ("eval vision table.csv --horizon 6 --holdout 3", "held-out steps hold no horizon"),
        ("eval vision table.csv --horizon 6 --perturbation x", "one of sf-all"),
    ],
)
def test_refusals_write_nothing(files, run_tsrt, tmp_path, arguments, message):
    code, _, err = run_tsrt(*arguments.split(), "--model", tmp_path, "--out", "new")
    assert code == 2
    assert message in " ".join(err.split())
    assert not (tmp_path / "new").exists()
