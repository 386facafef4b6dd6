"""Seeded inputs for any signature, and the comparison that every export must pass."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tsrt.classify.network import parse_description
from tsrt.errors import InputError
from tsrt.models.exported.folder import Exported
from tsrt.models.exported.manifest import Manifest, Signature
from tsrt.models.exported.onnx_runner import Arrays
from tsrt.names import CLASSIFIER

# The largest difference, as a share of the largest value or of 1.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
# No two of a graph's are equal, none is 1, and none recurs below: a trace could keep those.
TRACED = {"batch": 6, "groups": 6, "variates": 7, "channels": 7, "length": 1099, "horizon": 37}
_FRESH = {
    "batch": (1, 5, 4, 2, 3),
    "groups": (1, 3, 1, 2, 2),
    "variates": (2, 4, 1, 3, 2),
    "channels": (2, 4, 1, 3, 1),
    "length": (512, 15, 64, 530, 100),
    "horizon": (24, 1, 16, 7, 50),
}


class ExportError(InputError):
    """A graph could not be made, or does not compute what its model does."""


def sample(signature: Signature, sizes: Mapping[str, int], seed: int = 0) -> Arrays:
    """Seasonal walks, with gaps where it takes them, and in masks a late start in the last row."""
    rng, inputs = np.random.default_rng(seed), {}
    for name, port in signature.inputs.items():
        *rows, steps = shape = port.at(sizes)
        if port.dtype == "bool":
            inputs[name] = mask = rng.random(shape) > 0.1
            mask.reshape(-1, steps)[-1, : steps // 3] = False
        else:
            season = np.sin(np.arange(steps) / rng.uniform(1, 9, (*rows, 1)))
            inputs[name] = (season + 0.1 * rng.normal(size=shape).cumsum(-1)).astype(port.dtype)
            if port.takes_nan:
                inputs[name].reshape(-1, steps)[-1, 1::5] = np.nan
    return inputs


def fresh_inputs(manifest: Manifest, graph: str) -> Iterator[Arrays]:
    signature = manifest.graphs[graph]
    for seed in range(5):
        sizes = {axis: min(_FRESH[axis][seed], most) for axis, (_, most) in signature.axes.items()}
        inputs = sample(signature, sizes, seed)
        if manifest.model == CLASSIFIER:  # off its fitted scale, every image would be blank
            drawing = parse_description(manifest.settings, graph)[0].for_float32()
            series = inputs["series"] / 2 * drawing.spreads[:, None] + drawing.centres[:, None]
            inputs = {"series": series.astype(np.float32)}
        yield inputs


def verify(exported: Exported, name: str, reference: Callable[..., Arrays]) -> float:
    """The largest error over five shapes that were not traced. Raises past the tolerance."""
    errors, precision = [], exported.precision
    for inputs in fresh_inputs(exported.manifest, name):
        found = exported.run(name, **inputs)
        for output, expected in reference(**inputs).items():
            errors.append(error := _distance(found[output], expected))
            if not error <= TOLERANCES[precision]:
                shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in inputs.items())
                raise ExportError(
                    f"The exported {name} graph's {output} is off by {error:.2g} on {shapes}, and "
                    f"{precision} allows {TOLERANCES[precision]:g}. Nothing was written."
                )
    return max(errors)


def _distance(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    expected = expected.astype(np.float64)
    return float(np.abs(found - expected).max() / max(1.0, np.abs(expected).max()))
