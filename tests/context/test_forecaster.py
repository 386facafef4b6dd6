"""ContextForecaster: the published layout, what trust does with hints, and its inputs."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tsrt
from tests.context.scripted import Gullible, ScriptedLLM, foretelling
from tests.llm.tiny import tiny_model, tiny_tokenizer
from tsrt.context.cases import Context
from tsrt.context.prompts import PromptStyle, _compact_notation
from tsrt.data.notes import Note
from tsrt.data.tasks import make_tasks
from tsrt.llm import LocalLLM, Samples

SAVED = Path(__file__).parents[1] / "saved" / "context-forecaster"
HORIZON, STEPS = 4, 60
WALK = (50 + np.random.default_rng(0).normal(size=STEPS + HORIZON).cumsum()).round(2)
HISTORY, FUTURE = WALK[:STEPS], WALK[STEPS:]


def scripted(noise=0.1, backbone=None, **settings):
    forecaster = tsrt.Forecaster(backbone or Gullible())
    return tsrt.ContextForecaster(forecaster, ScriptedLLM(noise), **settings)


def forecast(coco, context, series=HISTORY, **options):
    tasks, _ = make_tasks([series], HORIZON)
    return coco.predict_tasks(tasks, HORIZON, [0.1, 0.5, 0.9], [context], **options)


def notes(hint):
    return [Note(s, foretelling(hint(WALK[s + 1 :][:HORIZON]))) for s in range(30, STEPS)]


@pytest.fixture(scope="module")
def local(tiny_chronos):
    llm = LocalLLM(tiny_model(), tiny_tokenizer(), "cpu", "float32")
    forecaster = tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")
    return tsrt.ContextForecaster(forecaster, llm, trust="full")


def test_full_trust_passes_the_published_layout():
    answers = (
        np.array([[1, 2, 3, 4], [3, 2, 9, 4], [8, 2, 6, 5], [2, 2, 0, 4], [4, 2, 7, 6]]) + 50.0
    )

    class Fixed(ScriptedLLM):
        def _samples(self, request):
            assert (request.samples, request.temperature) == (5, 1)
            return Samples([""] * 5, answers.tolist(), [True] * 5, 0, 1.0)

    class Recording(Gullible):
        def forecast(self, tasks, request):
            self.task = tasks[0]
            return super().forecast(tasks, request)

    backbone, history = Recording(), np.random.default_rng(1).normal(50, 3, 500)
    coco = tsrt.ContextForecaster(tsrt.Forecaster(backbone), Fixed(), trust="full")
    coco.predict([history], HORIZON, context="text")
    (target, preview, confidence), (unknown, ahead, variance) = (
        backbone.task.history,
        backbone.task.future,
    )
    mean, deviation = history.mean(), history.std()
    median = (np.array([53, 52, 56, 54]) - mean) / deviation
    np.testing.assert_array_equal(target, history)
    assert np.isnan(unknown).all()
    for noise in preview[:-1] - (history[1:] - mean) / deviation, confidence:
        assert noise.std() == pytest.approx(0.05, rel=0.1)
        assert abs(noise.mean()) < 0.01
    np.testing.assert_allclose([preview[-1], *ahead[:-1]], median)
    assert 0 < abs(ahead[-1] - median[-1]) < 0.2
    np.testing.assert_allclose(variance, np.array([5.84, 0, 10, 0.64]) / deviation**2)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e30])
def test_a_one_off_scenario_moves_the_forecast(scale):
    unit = 1 if scale == 1 else scale * 10  # the prompt states it
    coco = scripted(noise=0.1 * scale / unit)
    result = forecast(coco, Context(foretelling([20 * scale / unit] * HORIZON)), HISTORY * scale)
    assert result.trust == 1
    np.testing.assert_allclose(result.quantiles[0, :, 1] / scale, 20, atol=0.3)
    assert (f"in units of {unit:.0e}" in coco.reader.llm.prompts[0]) == (scale != 1)


def test_a_constant_series_moves_too():
    result = forecast(scripted(), Context(foretelling([50] * HORIZON)), np.full(30, 100.0))
    np.testing.assert_allclose(result.quantiles, 50, atol=0.3)
    assert (np.diff(result.quantiles) > 0).all()


def test_a_compact_answer_keeps_a_constant_series_sign():
    notation = _compact_notation(np.full(30, 100.0), 2)
    np.testing.assert_allclose(notation.read([[0, 50], [50, 99]]), [[50, 100], [100, 149]])


def test_a_forecaster_without_covariates_keeps_its_interval():
    class Naive(Gullible):
        takes_covariates = False

        def forecast(self, tasks, request):
            rows = [task.history[0] for task in tasks]
            spread = np.outer([np.diff(row).std() for row in rows], request.levels - 0.5)
            return np.repeat([[x[-1] + 3 * s] for x, s in zip(rows, spread, strict=True)], 4, 1)

    coco = scripted(backbone=Naive())
    moved = forecast(coco, Context(foretelling([20] * HORIZON))).quantiles
    np.testing.assert_allclose(moved[..., 1], 20, atol=2)
    np.testing.assert_allclose(np.diff(moved), np.diff(forecast(coco, Context()).quantiles))


def test_text_that_does_not_move_the_llm_is_ignored():
    coco, idle = scripted(), Context("The board met.")
    result = forecast(coco, idle)
    assert result.trust == 0
    np.testing.assert_array_equal(result.quantiles, result.numbers_only)
    assert np.abs(forecast(coco, idle, trust="full").quantiles - result.quantiles).min() > 1


def test_scattered_answers_are_ignored_with_no_second_question():
    coco = scripted(noise=300)
    assert forecast(coco, Context(foretelling(FUTURE + 5))).trust == 0
    assert len(coco.reader.llm.prompts) == 1


def test_the_llms_own_error_is_not_passed_on():
    spiked = np.append(HISTORY, 90)  # the LLM stays at 90, and the text adds 3
    result = forecast(scripted(noise=0), Context(foretelling([93] * HORIZON)), spiked)
    np.testing.assert_allclose(result.quantiles - result.numbers_only, 3)


def test_notes_are_believed_by_their_record():
    today = Note(STEPS - 1, foretelling(FUTURE + 10))
    good = forecast(scripted(), Context(notes=[*notes(lambda truth: truth)[:-1], today]))
    bad = forecast(scripted(), Context(notes=[*notes(lambda truth: truth + 30)[:-1], today]))
    idle = [Note(step, "The board met.") for step in range(30, STEPS - 1)]
    silent = forecast(scripted(), Context(notes=[*idle, today]))
    assert (good.trust, bad.trust, silent.trust) == (1, 0, 1)
    np.testing.assert_allclose(good.quantiles[0, :, 1], FUTURE + 10, atol=0.3)


def test_a_replay_sees_nothing_later_than_its_origin():
    coco = scripted()
    dated = [Note(n.step, f"{n.text} step{n.step}") for n in notes(lambda truth: truth + 9)]
    forecast(coco, Context("A scenario.", dated))
    replays = [prompt for prompt in coco.reader.llm.prompts[2:] if "Expect" in prompt]
    assert len(replays) == 3
    for prompt, origin in zip(replays, [58, 56, 54], strict=True):
        assert prompt.splitlines()[1].endswith(f"{WALK[origin - 1]:.2f}")
        assert f"step{origin - 1}" in prompt
        assert f"step{origin}" not in prompt
        assert "scenario" not in prompt


def test_a_report_is_read_only_once_it_has_ended():
    """As in Time-MMD's Energy: each report quotes the price a week after its start."""
    weeks = pd.date_range("2020-01-06", periods=STEPS, freq="7D")
    reports = pd.DataFrame({"start_date": weeks, "end_date": weeks + pd.Timedelta(days=4)})
    reports["fact"] = [f"The price was quote{week + 1}." for week in range(STEPS)]
    coco, prices = scripted(), pd.DataFrame({"timestamp": weeks, "target": HISTORY})
    with pytest.warns(tsrt.InputWarning, match="had not ended"):
        coco.predict_df(prices, notes=reports, prediction_length=HORIZON, trust="full")
    (prompt,) = coco.reader.llm.prompts
    assert f"{weeks[-1]:%F}: {HISTORY[-1]:.2f} | The price was quote{STEPS - 1}." in prompt
    assert f"quote{STEPS}" not in prompt
    assert prompt.count("quote") == 16


@pytest.mark.parametrize("context", [None, "", [" \n"], [np.nan], Context(notes=[Note(3, "old")])])
def test_no_text_gives_the_numbers_only_forecast(context):
    coco = scripted(trust="full")
    expected = coco.forecaster.predict([HISTORY], 600)
    np.testing.assert_array_equal(coco.predict([HISTORY], 600, context=context), expected)
    assert not coco.reader.llm.prompts


def test_text_past_the_budget_is_cut_oldest_first():
    coco = scripted(text_tokens=12, trust="full")  # 36 bytes, for a model with no tokenizer
    dated = [Note(57, "gone"), Note(58, "first second third"), Note(59, "newest note")]
    with pytest.warns(tsrt.InputWarning, match="series 0 was cut to its newest 12 tokens"):
        forecast(coco, Context("the scenario", dated))
    (prompt,) = coco.reader.llm.prompts
    assert all(text in prompt for text in ("| second third", "| newest note", ": the scenario"))
    assert not any(text in prompt for text in ("gone", "first second"))


def test_a_huge_text_is_cut_by_the_models_own_tokens(local):
    with pytest.warns(tsrt.InputWarning, match="1,024 tokens"):
        assert np.isfinite(local.predict([HISTORY], 2, context="up or down " * 500_000)).all()


def test_too_few_usable_answers_fall_back_to_the_numbers():
    class Mute(ScriptedLLM):
        def _samples(self, request):
            return Samples(["1"], [[1.0] * HORIZON], [True], 4, 1.0)

    coco = tsrt.ContextForecaster(tsrt.Forecaster(Gullible()), Mute())
    for mode in "auto", "full":
        with pytest.warns(tsrt.InputWarning, match="too few usable answers"):
            result = forecast(coco, Context("text"), trust=mode)
        np.testing.assert_array_equal(result.quantiles, result.numbers_only)


def test_a_forecast_does_not_depend_on_its_neighbours(local):
    series, texts = [HISTORY, HISTORY[:23] * 7, WALK[::-1]], ["up", "", "the series goes down"]
    together = local.predict(series, HORIZON, context=texts)
    with ThreadPoolExecutor(3) as pool:
        alone = pool.map(
            lambda x, text: local.predict([x], HORIZON, context=text)[0], series, texts
        )
    np.testing.assert_allclose(together, list(alone), rtol=1e-4)
    assert not np.allclose(together[0], local.forecaster.predict(series, HORIZON)[0])


def test_each_target_has_its_own_notes_and_keeps_the_covariates(local):
    gappy = np.where(np.arange(STEPS) % 7 == 3, np.nan, HISTORY)
    item = {
        "target": np.stack([gappy, HISTORY[::-1]]),
        "past_covariates": {"price": HISTORY**2},
        "future_covariates": {"price": FUTURE**2},
    }
    context = Context(notes=[Note(STEPS - 1, "up", target="a")], targets=["a", "b"])
    result = local.predict([item], HORIZON, context=context)
    plain = local.forecaster.predict([item], HORIZON)
    assert result.shape == (1, 2, HORIZON, 3)
    assert np.abs(result[0, 0] - plain[0, 0]).min() > 0
    np.testing.assert_array_equal(result[0, 1], plain[0, 1])
    item["future_covariates"] = {"price": 0 * FUTURE}
    assert not np.allclose(local.predict([item], HORIZON, context=context)[0, 0], result[0, 0])


def test_the_compact_style_is_in_tenths_of_a_deviation_from_the_last_value():
    coco = scripted(noise=0, trust="full", prompt=PromptStyle(style="compact", values=3))
    history = np.array([1.0, 5.0] * 10)  # its deviation is 2
    result = forecast(coco, Context(foretelling([65]), [Note(17, "Old.")]), history)
    assert coco.reader.llm.prompts == ["50,30,50\n(2 ago) Old.\nExpect [65]."]
    np.testing.assert_allclose(result.quantiles[0, :, 1], 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": ["a", "b"]}, "each of the 1 series"),
        ({"context": [3]}, r"context\[0\] must be text"),
        ({"context": "a", "trust": "some"}, "auto or full"),
        ({"context": "a", "prediction_length": 513}, "at most 512"),
        ({"context": "a", "quantile_levels": [0.999]}, "range"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(tsrt.InputError, match=message):
        scripted().predict([HISTORY], **{"prediction_length": HORIZON, **arguments})


def test_a_saved_folder_opens_and_can_be_copied(tmp_path):
    coco = tsrt.ContextForecaster.from_pretrained(SAVED, "cpu", "float32")
    expected = json.loads((SAVED / "expected.json").read_text())
    np.testing.assert_allclose(coco.predict([HISTORY], 2, [0.5], "up").ravel(), expected, rtol=1e-4)
    coco.save_pretrained(tmp_path / "a")
    moved = tsrt.ContextForecaster.from_pretrained(
        shutil.move(tmp_path / "a", tmp_path / "b"), "cpu", "float32"
    )
    np.testing.assert_allclose(
        moved.predict([HISTORY], 2, [0.5], "up").ravel(), expected, rtol=1e-4
    )


@pytest.mark.filterwarnings("ignore:This CPU lacks")
def test_int8_is_for_the_forecaster_alone():
    coco = tsrt.ContextForecaster.from_pretrained(SAVED, "cpu", "int8")
    assert coco.forecaster.precision == "int8"
    assert np.isfinite(coco.predict([HISTORY], 2, context="up")).all()


def test_a_prompt_style_stays_with_its_llm(local):
    def style(coco):
        return coco.reader.prompter.style.style

    assert style(tsrt.ContextForecaster(local.forecaster, SAVED / "llm")) == "compact"
    assert style(tsrt.ContextForecaster.from_pretrained(SAVED, llm=ScriptedLLM())) == "published"


def test_a_folder_never_chooses_a_server(local, tmp_path):
    local.save_pretrained(tmp_path)
    with pytest.raises(tsrt.InputError, match="saved without its language model"):
        tsrt.ContextForecaster.from_pretrained(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | {"hub_llm": "unknown://server"}))
    with pytest.raises(tsrt.InputError, match="names a server"):
        tsrt.ContextForecaster.from_pretrained(tmp_path)


def test_saving_again_leaves_nothing_of_the_last_language_model(tmp_path):
    coco = tsrt.ContextForecaster.from_pretrained(SAVED)
    coco.save_pretrained(tmp_path)
    (shard := tmp_path / "llm" / "model-00001-of-00002.safetensors").touch()
    coco.save_pretrained(tmp_path)
    assert not shard.exists()
    tsrt.ContextForecaster.from_pretrained(tmp_path)


@pytest.mark.parametrize("takes_covariates", [True, False])
def test_text_keeps_the_floor_at_zero(takes_covariates):
    backbone = type("Either", (Gullible,), {"takes_covariates": takes_covariates})()
    coco, counts = (
        scripted(backbone=backbone, trust="full"),
        np.random.default_rng(0).poisson(2, 60),
    )
    for series in counts, counts * 0, np.append(0, counts + 1):  # the last one's zero is cut off
        asked = [series], HORIZON, [0.1, 0.5], foretelling([-9])
        assert coco.predict(*asked, context_length=60).min() == 0
        assert coco.predict(*asked, context_length=60, allow_negative=True).min() < 0


def test_a_model_on_the_hub_loads_whole(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--me--coco", "a" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    shutil.copy(SAVED / "config.json", snapshot)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)

    def download(name, revision, allow_patterns):
        assert (name, revision) == ("me/coco", commit)
        for file in (file for pattern in allow_patterns for file in SAVED.glob(pattern)):
            (copy := snapshot / file.relative_to(SAVED)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
        return str(snapshot)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    coco = tsrt.ContextForecaster.from_pretrained("me/coco", "cpu", "float32")
    expected = json.loads((SAVED / "expected.json").read_text())
    for one in coco, tsrt.ContextForecaster(coco.forecaster, "me/coco", trust="full"):
        np.testing.assert_allclose(
            one.predict([HISTORY], 2, [0.5], "up").ravel(), expected, rtol=1e-4
        )
