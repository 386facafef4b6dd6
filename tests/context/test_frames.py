"""Text through `predict_df` and through `tsrt forecast`."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.context.answering import Answering
from tests.data.reading import dated, saved, wave
from tsrt import ContextForecaster, Forecaster, InputError, InputWarning

DAYS = pd.date_range("2024-01-01", periods=40)
SHOPS = pd.concat([dated(DAYS, shop=name, y=wave(40) + i) for i, name in enumerate("AB")])
STRIKE = "A strike halves output."


def reads_strikes(message, rng):
    return ", ".join(f"{x:.2f}" for x in rng.normal(5 if STRIKE in message else 20, 0.1, 4))


@pytest.fixture(scope="module")
def forecaster(tiny_chronos):
    return Forecaster.from_pretrained(tiny_chronos, precision="float32")


@pytest.fixture
def llm():
    return Answering(reads_strikes)


@pytest.fixture
def forecast(run_tsrt, tiny_chronos, llm, monkeypatch, tmp_path):
    monkeypatch.setattr("tsrt.context.forecaster.load", lambda *_: llm)
    file = saved(tmp_path, SHOPS.to_csv(index=False))
    fixed = "--horizon", 4, "--model", tiny_chronos, "--precision", "float32"
    return lambda *options: run_tsrt("forecast", file, *fixed, *options)


def test_a_context_by_id_moves_only_that_series(forecaster, llm):
    alone = forecaster.predict_df(SHOPS, prediction_length=4)
    reader = ContextForecaster(forecaster, llm)
    result = reader.predict_df(SHOPS, context={"B": STRIKE}, prediction_length=4)
    assert list(result) == [*alone, "numbers_only", "trust"]
    assert list(result["trust"]) == [0] * 4 + [1] * 4
    np.testing.assert_allclose(result["numbers_only"], alone["predictions"])
    pd.testing.assert_frame_equal(result[list(alone)][:4], alone[:4])
    assert not np.allclose(result["predictions"][4:], alone["predictions"][4:])


def test_a_report_reaches_the_prompt_only_once_it_has_ended(forecaster, llm):
    """As in Time-MMD's Energy, each week's report quotes the price of the Monday after it."""
    mondays = pd.date_range("2011-01-03", periods=40, freq="7D")
    ends, facts = mondays + pd.Timedelta(days=4), [f"Quotes step {i + 1}." for i in range(40)]
    notes = pd.DataFrame({"start_date": mondays, "end_date": ends, "fact": facts})
    reader = ContextForecaster(forecaster, llm, trust="full")
    with pytest.warns(InputWarning, match="11 notes dated .* which had not ended"):
        reader.predict_df(dated(mondays)[:30], notes=notes, prediction_length=4)
    (prompt,) = llm.asked
    assert [i for i in range(41) if f"Quotes step {i}." in prompt] == list(range(14, 30))


@pytest.mark.parametrize(
    ("context", "message"), [({"C": STRIKE}, "the id 'C'"), ([STRIKE], "dict of texts by id")]
)
def test_a_context_that_fits_no_series_is_refused(forecaster, llm, context, message):
    with pytest.raises(InputError, match=message):
        ContextForecaster(forecaster, llm).predict_df(SHOPS, context=context, prediction_length=4)


def test_the_command_agrees_with_predict_df_and_plots_both(forecast, forecaster, llm, tmp_path):
    notes = saved(tmp_path, f"date,shop,text\n2024-02-09,A,Mind, now: {STRIKE}\n", "notes.csv")
    code, out, err = forecast("--notes", notes, "--trust", "full", "--plot", tmp_path / "f.svg")
    assert code == 0
    assert "no trust for 1 of 2 targets" in err
    expected = ContextForecaster(forecaster, llm, trust="full").predict_df(
        SHOPS, notes=notes, prediction_length=4, quantile_levels=[0.1, 0.5, 0.9]
    )
    table = pd.read_csv(io.StringIO(out))
    assert list(table) == list(expected)
    np.testing.assert_allclose(table.iloc[:, 3:], expected.iloc[:, 3:])
    drawn = (tmp_path / "f.svg").read_text()
    assert all(text in drawn for text in ("numbers only", "text: 100%", "text: 0%"))


def test_the_text_budget_reaches_the_prompt(forecast, llm):
    _, _, err = forecast("--context", "Old news. " * 50 + STRIKE, "--text-tokens", 9)
    assert "newest 9 tokens" in err
    assert STRIKE in llm.asked[0]
    assert "Old news" not in llm.asked[0]


def test_empty_text_needs_no_language_model(forecast, monkeypatch):
    monkeypatch.delattr("tsrt.context.forecaster.load")
    empty, plain = (pd.read_csv(io.StringIO(forecast(*o)[1])) for o in (["--context", " "], []))
    pd.testing.assert_frame_equal(empty, plain.assign(numbers_only=plain["predictions"], trust=0.0))


def test_a_forecast_on_model_written_notes_says_so(forecast, tmp_path):
    notes = saved(tmp_path, "date,outlook,foresight\n2024-02-05,It may rise.,3\n", "notes.csv")
    assert "whose model was shown the future" in forecast("--notes", notes)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--llm", "a/b"], "Add --context or --notes"),
        (["--notes", "absent.csv"], "Cannot read absent.csv"),
        (["--notes", "n.csv", "--out", "n.csv"], "would overwrite the input"),
        (["--context", STRIKE, "--horizon", 513], "at most 512"),
        (["--context", 512], "--context-length 512"),
        (["--context", __file__], "give --notes"),
    ],
)
def test_bad_options_are_refused(forecast, options, message):
    code, _, err = forecast(*options)
    assert code == 2
    assert message in err


def test_a_short_series_is_not_shown_notes_from_before_it(forecaster, llm):
    notes = pd.DataFrame({"date": ["2001-01-01", "2024-01-01"], "text": [STRIKE, "We open today."]})
    table = pd.DataFrame({"item_id": "A", "timestamp": DAYS[:12], "target": wave(12)})
    ContextForecaster(forecaster, llm).predict_df(table, notes=notes, prediction_length=4)
    assert "We open today." in llm.asked[0]
    assert STRIKE not in llm.asked[0]
