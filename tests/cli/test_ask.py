import io
import sys

import pandas as pd
import pytest

from tests.align.tiny import PAIR, SAVED
from tsrt.align.ts_align import TSAlign

MODEL = ("--model", SAVED, "--precision", "float32")


@pytest.fixture
def file(tmp_path):
    shops = [pd.DataFrame(PAIR).mul(size).assign(shop=name) for name, size in [("a", 1), ("b", 2)]]
    pd.concat(shops).to_csv(tmp_path / "shops.csv", index=False)
    return tmp_path / "shops.csv", "--id", "shop"


def test_values_on_the_command_line(run_tsrt):
    question = "<ts></ts> What is the mean of this series?"
    code, out, _ = run_tsrt("ask", "--series", "10,12,,11", "--question", question, *MODEL)
    [row] = pd.read_csv(io.StringIO(out)).itertuples()
    assert (code, row.metric, row.exact, row.verdict) == (0, "mean", 11, "miss")


def test_each_series_of_a_file_gets_each_question(run_tsrt, file, tmp_path):
    questions, out = ["The mean of price?", "Which channel is smoothest?"], tmp_path / "a.parquet"
    assert run_tsrt("ask", *file, *questions, "--last", 10, "--out", out, *MODEL)[0] == 0
    table = pd.read_parquet(out)
    assert table["shop"].tolist() == ["a", "a", "b", "b"]
    assert table["question"].tolist() == questions * 2
    assert float(table["exact"][2]) == pytest.approx(2 * PAIR["price"][-10:].mean())


def test_a_terminal_shows_the_checks_in_the_text(run_tsrt, monkeypatch):
    text = "The mean of b is 9. \x1b[2J"
    monkeypatch.setattr(TSAlign, "generate", lambda *_, **__: [[text]])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, _ = run_tsrt("caption", "--series", "a=1 2 3", "--series", "b=[2, 4, 6]", *MODEL)
    assert out == "The mean of b is 9 [MISS: the mean of b is 4]. \\x1b[2J [unchecked]\n"


def test_a_caption_has_a_row_for_each_statement(run_tsrt, file, monkeypatch):
    text = "The mean of load is 10. The mean of price is 55."
    monkeypatch.setattr(TSAlign, "generate", lambda *_, **__: [[text], [""]])
    table = pd.read_csv(io.StringIO(run_tsrt("caption", *file, *MODEL)[1]))
    assert table["verdict"].tolist() == ["exact", "exact", "unchecked"]
    assert table["shop"].tolist() == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "--series", "1,2", "Why?"], "tsrt train align --out"),
        (["ask", "--series", "1,2", *MODEL], "and then a question"),
        (["ask", "--series", "1,2", __file__, "Why?", *MODEL], "either a FILE or"),
        (["ask", "--series", "1,2", "<ts></ts><ts></ts> Why?", *MODEL], "2 <ts></ts> placeholders"),
        (["caption", *MODEL], "either a FILE or"),
        (["caption", "--series", "", *MODEL], "is empty"),
        (["caption", "--series", "1,x", *MODEL], "'x'"),
        (["caption", "--series", "1,2", "--id", "a", *MODEL], "do not apply"),
    ],
)
def test_refusals(run_tsrt, arguments, message):
    code, _, err = run_tsrt(*arguments)
    assert code == 2
    assert message in err
