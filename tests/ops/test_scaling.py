import math
import statistics

import numpy as np
import pytest
import torch

from tsrt import InputError
from tsrt.ops.scaling import scale_patches

backends = pytest.mark.parametrize("backend", ["torch", "cpp"])


def one_value_at_a_time(history, future, patch, arcsinh):
    seen = [x for x in history if x == x]
    centre, spread = (statistics.mean(seen), statistics.pstdev(seen)) if seen else (0, 1)
    before, after = math.ceil(len(history) / patch), math.ceil(len(future) / patch)
    patches = np.zeros(((before + 1 + after) * patch, 3))
    patches[:, 0] = np.r_[-before * patch : patch, : after * patch] / 64
    places = np.r_[-len(history) : 0, patch : patch + len(future)] + before * patch
    for place, x in zip(places, [*history, *future], strict=True):
        if x == x:
            scaled = min(max((x - centre) / (spread or 1e-5), -1e30), 1e30)
            patches[place, 1:] = math.asinh(scaled) if arcsinh else scaled, 1
    return patches.reshape(-1, patch, 3).transpose(0, 2, 1), centre, spread


@backends
@pytest.mark.parametrize("arcsinh", [True, False])
@pytest.mark.parametrize(("length", "horizon", "patch"), [(1, 1, 16), (75, 24, 16), (20, 7, 3)])
def test_matches_plain_python(backend, arcsinh, length, horizon, patch):
    rng = np.random.default_rng(length)
    rows = rng.standard_t(2, size=(9, length + horizon))
    rows[1] += 1e9
    rows[2] *= 1e200
    rows[3] *= 1e-200
    rows[4, :length] = 0.1
    rows[5, :length] = np.nan
    rows[6, : length // 2] = rows[6, length:] = np.nan
    rows[7, rng.random(length + horizon) < 0.5] = np.nan
    rows[8, length:] *= np.geomspace(1, 1e100, horizon)
    history, future = torch.tensor(rows).split([length, horizon], 1)
    patches, kept, scaling = scale_patches(history, future, patch, 64, arcsinh, backend)
    for index, row in enumerate(rows.tolist()):
        expected, *moments = one_value_at_a_time(row[:length], row[length:], patch, arcsinh)
        np.testing.assert_allclose(patches[index], expected, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose([x[index, 0] for x in scaling[:2]], moments, rtol=1e-6)
        is_ahead = np.arange(len(expected)) >= length / patch
        assert kept[index].tolist() == (expected[:, 2].any(1) | is_ahead).tolist()


def test_a_row_does_not_depend_on_its_batch_or_thread():
    history = torch.randn(301, 700, generator=torch.Generator().manual_seed(0))
    together = scale_patches(history, history[:, :5], 16, 8192, True, "cpp")[0]
    for row in 0, 149, 150, 300:
        alone = history[row : row + 1]
        assert scale_patches(alone, alone[:, :5], 16, 8192, True, "cpp")[0][0].equal(together[row])


def test_the_kernel_refuses_a_future_of_other_rows():
    with pytest.raises(InputError, match="must match the rows"):
        scale_patches(torch.ones(3, 8), torch.ones(2, 8), 4, 64, True, "cpp")
