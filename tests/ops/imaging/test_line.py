import numpy as np
import pytest
import torch

import tsrt
from tests.ops.imaging.oracles import assert_close, walk


def plotted(x, size=224, thickness=3):
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # absent in the GPU check
    from matplotlib.figure import Figure

    figure = Figure(figsize=(size / 72, size / 72), dpi=72)
    inset = thickness / 2 / size
    axes = figure.add_axes((inset, inset, 1 - 2 * inset, 1 - 2 * inset), frameon=False)
    axes.plot(x, "k", linewidth=thickness, solid_capstyle="round", clip_on=False, snap=False)
    axes.set(xlim=(0, len(x) - 1), ylim=(np.nanmin(x), np.nanmax(x)), xticks=[], yticks=[])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., 0] / 255


@pytest.mark.parametrize("length", [2, 7, 128, 1000, 5000])
def test_ink_falls_where_matplotlib_puts_it(draw, length):
    x = walk(length)
    x[length // 2 : length // 2 + length // 10] = np.nan
    ours, theirs = 1 - draw(x, "line").numpy(), 1 - plotted(x)
    assert np.minimum(ours, theirs).sum() / np.maximum(ours, theirs).sum() > 0.85


@pytest.mark.parametrize("length", [1, 2, 443, 444, 1500, 1768, 5000])
@pytest.mark.parametrize(
    "options",
    [{}, {"size": (40, 301), "thickness": 6.3}, {"size": 1}, {"size": 17, "value_range": (0, 1)}],
    ids=str,
)
def test_kernel_matches_definition(device, length, options):
    x = walk(3, length)
    x[1, 1::3] = x[2, length // 2 + 1 : -3] = np.nan
    x = x[:, None]  # at length 1, a column would be refused
    expected = tsrt.to_image(x, "line", backend="torch", **options)
    image = tsrt.to_image(torch.tensor(x, device=device), "line", **options)
    np.testing.assert_allclose(image.cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("length", [300, 1500, 1_000_003])
def test_no_spike_is_lost(draw, length):
    x = np.zeros((8, length))
    places = [0, 1, length - 1, *np.random.default_rng(0).integers(length, size=5)]
    x[range(8), places] = 1
    x[7, places[7] - 1] = x[7, places[7] + 1] = np.nan
    darkest, columns = draw(x, "line")[:, 1].min(-1)
    assert (darkest < 0.1).all()
    assert np.abs(columns.numpy() - 223 * np.array(places) / length).max() <= 3


def test_a_constant_runs_through_the_middle(draw):
    image = draw(np.full(50, 0.1), "line")
    assert_close(image[109:115, 100], [1, 0.5, 0, 0, 0.5, 1])
    assert (image[:109] == 1).all()


def test_a_fixed_range_places_the_line(draw):
    image = draw(np.full(50, 7.5), "line", 103, thickness=3, value_range=(0, 10))
    assert (image[:, 50] < 0.5).nonzero().ravel().tolist() == [25, 26, 27]
