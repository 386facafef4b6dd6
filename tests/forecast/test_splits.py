import numpy as np
import pandas as pd
import pytest

from tsrt import InputWarning
from tsrt.forecast.panels import as_panel
from tsrt.forecast.splits import split_by_time
from tsrt.forecast.tuning import fine_tune

QUICK = {"steps": 1, "context_length": 16, "batch_size": 2, "validation_rows": 2}


def products(*lengths):
    rng = np.random.default_rng(0)
    return pd.concat(
        pd.DataFrame(
            {"sku": f"s{i}", "day": pd.date_range("2020", periods=n), "y": rng.normal(size=n)}
        )
        for i, n in enumerate(lengths)
    )


def test_discontinued_series_do_not_cut_the_live_ones():
    lengths = [200, 210, 220, 1400, 1400]
    panel, _ = as_panel(products(*lengths), None, {})
    split = split_by_time(panel, 14, validation=28, holdout=0)
    assert split.seen_end.tolist() == lengths
    assert split.training_end.tolist() == [200, 210, 220, 1372, 1372]


@pytest.mark.filterwarnings("ignore:Tuning did not beat")
@pytest.mark.parametrize(
    ("lengths", "holdout", "message"),
    [
        ((100, 100, 100, 200), 0, "before 2020-04-10, so the 20% .* 's3', is not used"),
        ((100,), 3, "holdout is 3 steps, too few"),
    ],
)
def test_steps_that_serve_nothing_are_reported(tiny_chronos, lengths, holdout, message):
    with pytest.warns(InputWarning, match=message):
        fine_tune(tiny_chronos, products(*lengths), 7, holdout=holdout, **QUICK)
