"""tensorrt-rtx builds every engine. Running one needs a GPU, so elsewhere a stand-in does that."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tsrt
from tests.embed.moments import walks
from tests.export import stand_in
from tests.export.models import MODELS, with_gaps
from tsrt import InputError, InputWarning
from tsrt.align.metrics import as_channels
from tsrt.export import api, to_tensorrt
from tsrt.models.exported import folder as folders
from tsrt.models.exported import tensorrt_runner
from tsrt.models.exported.folder import Exported
from tsrt.models.graphs import GraphRunner

SHAPES = {
    "chronos-2": {"batch": 4, "length": (64, 600), "variates": 3},
    "moment": {"batch": 3},
    "ts-align": {"batch": 2, "channels": 3},
}


@pytest.fixture(scope="module")
def rtx():
    return pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("name", MODELS)
def test_every_graph_builds(rtx, exports, tmp_path, name):
    """In bfloat16, whose graph holds all of float32's. Other tests build in the other types."""
    source, precision = exports(name) / "onnx", "bfloat16"
    with pytest.warns(InputWarning, match="could not be checked"):
        to_tensorrt(source, tmp_path, precision=precision, library="tensorrt-rtx", device="cpu")
    for graph in source.glob("*.onnx"):
        assert (tmp_path / graph.name).with_suffix(".plan").read_bytes()[1:4] == b"trt"
    stored = json.loads((tmp_path / "config.json").read_text())
    assert (stored["precision"], stored["build"]["version"]) == (precision, rtx.__version__)


def test_the_command(rtx, exports, tmp_path, run_tsrt):
    code, _, notes = run_tsrt(
        *("export", "tensorrt", "--model", exports("moment") / "onnx", "--out", tmp_path / "out"),
        *("--library=tensorrt-rtx", "--device=cpu", "--precision=float16"),
        *("--shape=length=96:200", "--shape=batch=8", "--timing-cache", tmp_path / "timings"),
    )
    assert (code, "could not be checked" in notes) == (0, True)
    stored = json.loads((tmp_path / "out" / "config.json").read_text())
    assert stored["graphs"]["encoder"]["axes"] == {"batch": [8, 8], "length": [96, 200]}
    assert (tmp_path / "timings").exists()
    with pytest.raises(InputError, match="needs an NVIDIA GPU"):
        tsrt.Encoder.from_pretrained(tmp_path / "out", "cpu")
    with pytest.raises(InputError, match="holds engines"):
        to_tensorrt(tmp_path / "out", tmp_path / "again", library="tensorrt-rtx", device="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"horizon": 4}}, "no axis 'horizon'. Its axes: batch, length"),
        ({"shapes": {"length": (9, 8)}}, "typical length must be at most 8"),
        ({"precision": "int8"}, "precision must be float32 or"),
        ({"length": 96}, "has no length to fix"),
        ({"triton_repository": "any"}, "not tensorrt-rtx's"),
        ({"library": "tensorrt"}, "needs an NVIDIA GPU"),
    ],
)
def test_refusals(rtx, exports, tmp_path, options, message):
    options = {"library": "tensorrt-rtx", "device": "cpu"} | options
    with pytest.raises(InputError, match=message):
        to_tensorrt(exports("moment") / "onnx", tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_the_stand_in_has_only_real_names(rtx):
    real = {"Runtime": rtx.Runtime, "Engine": rtx.ICudaEngine, "Context": rtx.IExecutionContext}
    for ours, theirs in real.items():
        assert {name for name in vars(getattr(stand_in, ours)) if name[0] != "_"} <= {*dir(theirs)}


@pytest.fixture
def pretend(rtx, exports, tmp_path, monkeypatch):
    """pretend(name) builds as if with tensorrt on a GPU, and returns the stand-in runtime."""
    gpu, cpu = torch.device("cuda", 0), torch.device("cpu")
    monkeypatch.setitem(sys.modules, "tensorrt", rtx)
    monkeypatch.setattr(api, "resolve_device", lambda _: gpu)
    for module in folders, tensorrt_runner:
        monkeypatch.setattr(module, "tensorrt_device", lambda _: cpu)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GPU A")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=1))
    monkeypatch.setattr(GraphRunner, "capture", lambda self, run: (run, 0))

    def build(name, **options):
        from tsrt.export.tensorrt_export import with_shapes

        source = Exported(exports(name) / "onnx", "cpu")
        runtime = stand_in.Runtime(source, with_shapes(source.manifest.graphs, SHAPES[name]))
        monkeypatch.setattr(rtx, "Runtime", lambda logger: runtime)
        errors = to_tensorrt(source.folder, tmp_path / "out", shapes=SHAPES[name], **options)
        assert errors.keys() == runtime.graphs.keys()
        return runtime

    return build


def test_the_runner_splits_pads_and_reuses(pretend, exports, tmp_path):
    runtime = pretend("chronos-2", triton_repository=tmp_path / "repository")
    engine = tsrt.Forecaster.from_pretrained(tmp_path / "out")
    source = tsrt.Forecaster.from_pretrained(exports("chronos-2") / "source", "cpu", "float32")
    assert "on tensorrt" in repr(engine)
    runtime.contexts.clear()
    for length in (97, 110, 103):
        for series in with_gaps(walks(11, length, seed=length)), walks(2, 3, length):
            np.testing.assert_allclose(
                engine.predict(series, 5), source.predict(series, 5), atol=1e-4
            )
    assert len(runtime.contexts) <= 5  # of 4 and of 3 rows, at two lengths; and of 2 groups
    with pytest.raises(InputError, match=r"length is 601.*ends at 600.*--shape length=601"):
        engine.predict([walks(601)], 5)
    with pytest.raises(InputError, match="--shape variates=4"):
        engine.predict([walks(4, 50)], 5)

    model = tmp_path / "repository" / "chronos-2-univariate"
    assert 'backend: "tensorrt"\nmax_batch_size: 4\n' in (model / "config.pbtxt").read_text()
    assert (model / "1/model.plan").read_bytes() == (tmp_path / "out/univariate.plan").read_bytes()


def test_soft_tokens_lose_their_padding(pretend, exports, tmp_path):
    pretend("ts-align")
    series = [as_channels(with_gaps(walks(2, n, seed=n))) for n in (130, 139, 150, 131, 90)]
    engine = tsrt.TSAlign.from_pretrained(tmp_path / "out", "cpu")
    source = tsrt.TSAlign.from_pretrained(exports("ts-align") / "source", "cpu", "float32")
    torch.testing.assert_close(engine.tunnel(series), source.tunnel(series), rtol=0, atol=1e-4)


def test_several_outputs_and_foreign_engines(pretend, rtx, exports, tmp_path, monkeypatch):
    pretend("moment")
    out, series = tmp_path / "out", with_gaps(walks(7, 131))
    source = tsrt.Encoder.from_pretrained(exports("moment") / "source", "cpu", "float32")
    found = tsrt.Encoder.from_pretrained(out).embed(series)
    np.testing.assert_allclose(found, source.embed(series), atol=1e-4)

    (out / "encoder.plan").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"cannot load .*encoder\.plan"):
        tsrt.Encoder.from_pretrained(out)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GPU B")
    with pytest.raises(InputError, match="built for GPU A, and this is GPU B"):
        tsrt.Encoder.from_pretrained(out)
    monkeypatch.setattr(rtx, "__version__", "99.0")
    with pytest.raises(InputError, match=r"and this is 99\.0"):
        tsrt.Encoder.from_pretrained(out)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", MODELS)
def test_real_engines_pass_their_check(exports, tmp_path, name, precision):
    pytest.importorskip("tensorrt")
    source = exports(name) / "onnx"
    assert to_tensorrt(source, tmp_path, precision=precision)
