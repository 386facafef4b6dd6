"""The kernels against attention written out row by row, and the GPU's engine."""

import itertools
import os
import subprocess
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest
import torch

from tests.llm.tiny import assert_drawn_from, random_ids, tiny_model
from tests.ops.kernel_checks import DTYPES, assert_matches, normal, poisoned
from tsrt.llm import LocalLLM, attention
from tsrt.llm.attention import HeadNorm, Rows, cached_attention
from tsrt.models.graphs import GraphRunner

SHAPES = [(9, 3, 64), (8, 2, 128), (2, 2, 6), (20, 1, 40)]  # heads, key-value heads, width
ANSWERS = [
    [(1, 70), (0, 0), (100, 1)],
    [(1, 70), (0, 0), (110, 9)],
    [(1, 33), (71, 5), (120, 2)],
    [(0, 0), (0, 0), (0, 1)],
]
PROMPTS = [
    *([(0, 0), (0, 0), (1, count)] for count in range(3, 12)),
    *([(1, 6), (0, 0), (50, count)] for count in range(1, 5)),
    *([(0, 0), (0, 0), (60, count)] for count in range(1, 4)),
]


def written_out(qkv, stored, spans, frequencies, norm):
    _, kv_heads, _, width = stored.shape
    stored, results = stored.cpu().double(), []
    for row, seen in zip(qkv.cpu().double(), spans, strict=True):
        slots = [slot for first, count in seen for slot in range(first, first + count)]
        q, k, v = row.view(-1, width).tensor_split([-2 * kv_heads, -kv_heads])
        turn = torch.exp(1j * (len(slots) - 1) * frequencies.cpu().double())
        turned = []
        for index, x in enumerate((q, k)):
            if norm:
                x = x / (x.square().mean(1, True) + norm.eps).sqrt() * norm.gains[index].cpu()
            x = torch.complex(*x.chunk(2, dim=1)) * turn
            turned.append(torch.cat([x.real, x.imag], dim=1))
        stored[:, :, slots[-1]] = torch.stack([turned[1], v])
        scores = turned[0].view(kv_heads, -1, width) @ stored[0, :, slots].mT / width**0.5
        results.append((scores.softmax(2) @ stored[1, :, slots]).flatten())
    return torch.stack(results), stored


def check(backend, shape, spans, normed=True, dtype=torch.float32, device="cpu"):
    heads, kv_heads, width = shape
    qkv = normal(len(spans), (heads + 2 * kv_heads) * width, dtype=dtype, device=device)
    stored = normal(2, kv_heads, 130, width, seed=1, dtype=dtype, device=device)
    stored[:, :, 76:100] = stored[:, :, 122:] = torch.nan  # no row sees these
    norm = HeadNorm(normal(2, width, seed=2, device=device), 0.1) if normed else None
    frequencies = torch.logspace(0, -3, width // 2, device=device) / 8
    expected = written_out(qkv, stored, spans, frequencies, norm)
    rows = Rows(torch.tensor(spans, device=device), frequencies, 1.0, prompts=spans is PROMPTS)
    with poisoned():
        assert_matches(
            [cached_attention(qkv, stored, rows, norm, backend), stored], expected, dtype
        )


@pytest.mark.parametrize("backend", ["torch", "cpp"])
def test_on_the_cpu(backend):
    for arguments in itertools.product(SHAPES, [ANSWERS, PROMPTS], [False, True]):
        check(backend, *arguments)


@pytest.mark.parametrize("lanes", [4, 8])
def test_on_narrower_vectors(lanes):
    """In a process of its own, since the width is read once."""
    code = (
        "import torch; from tsrt.llm.attention import _check as run; cpu = torch.device('cpu');"
        "assert (run(cpu, 'cpp') - run(cpu, 'torch')).abs().max() < 1e-5"
    )
    environment = os.environ | {"TSRT_SIMD_LANES": str(lanes)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_a_span_outside_the_cache_raises():
    rows = Rows(torch.tensor([[(0, 0), (0, 0), (3, 2)]]), torch.ones(2), 1.0, prompts=False)
    with pytest.raises(ValueError, match="outside the cache"):
        cached_attention(torch.zeros(1, 12), torch.zeros(2, 1, 4, 4), rows, None, "cpp")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_triton(triton_device, shape, dtype):
    check("triton", shape, ANSWERS, shape[0] % 2 == 0, dtype, triton_device)
    check("triton", shape, PROMPTS, True, dtype, triton_device)


def test_prompts_go_to_flash_attn(triton_device, monkeypatch):
    """Where it is not installed, its documented behaviour stands in for it."""
    calls = []

    def varlen(q, k, v, q_offsets, k_offsets, longest_q, longest_k, causal):
        calls.append((longest_q, longest_k, q_offsets.dtype, causal))
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1).float() for x in (k, v))
        places = [torch.arange(len(x), device=q.device) for x in (q, k)]
        q_end = torch.bucketize(places[0], q_offsets, right=True)
        k_end = torch.bucketize(places[1], k_offsets, right=True)
        q_left, k_left = q_offsets[q_end] - places[0], k_offsets[k_end] - places[1]
        seen = (q_end[:, None] == k_end) & (q_left[:, None] <= k_left)
        scores = torch.einsum("qhd,khd->hqk", q.float(), k) / q.shape[2] ** 0.5
        return torch.einsum("hqk,khd->qhd", scores.masked_fill(~seen, -torch.inf).softmax(2), v)

    if stood_in := not (triton_device.type == "cuda" and attention.has_flash_attn()):
        module = module_from_spec(ModuleSpec("flash_attn", None))
        module.flash_attn_varlen_func = varlen
        monkeypatch.setitem(sys.modules, "flash_attn", module)
        monkeypatch.setattr(attention, "has_flash_attn", attention.has_flash_attn.__wrapped__)
    check("triton", SHAPES[0], PROMPTS, True, torch.float16, triton_device)
    assert calls == [(9, 11, torch.int32, True)] * stood_in


def test_graphs_outlive_steps_prompts_and_refreshes(triton_device, monkeypatch):
    """On the CPU the kernels are interpreted, and a replay reruns the step on the same buffers."""
    if triton_device.type == "cpu":
        monkeypatch.setattr(GraphRunner, "capture", lambda self, run: (run, 0))
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = tiny_model(**sizes)
    llm = LocalLLM(model, None, triton_device, "float32", backend="triton")
    llm.chat.stop_tokens = range(150)

    def addresses():
        decoder = llm._engine.decoder
        tensors = [
            llm._engine.cache,
            decoder.embeddings,
            decoder.gain,
            *decoder.layers[0].tensors(),
        ]
        return [x.data_ptr() for x in tensors if not x.is_mkldnn]

    prompts = [random_ids(9), torch.cat([random_ids(9), random_ids(2, seed=1)])]
    assert_drawn_from(model, llm.sample(prompts, 3, max_tokens=4, seed=0))
    runner, before = llm._engine.step, addresses()
    model = tiny_model(seed=1, **sizes)
    llm.refresh(model)
    assert_drawn_from(model, llm.sample([random_ids(5, seed=2)], 4, max_tokens=3, seed=0))
    assert (llm._engine.step, addresses(), len(runner.graphs)) == (runner, before, 1)
    llm.release()
    assert llm._engine.cache.numel() == 0


def test_a_step_reads_no_value_on_the_host(model, monkeypatch):
    """Meta tensors have no values, so any synchronisation would raise."""
    decoding = pytest.importorskip("tsrt.kernels.decoding")
    from tsrt.llm.engine import PackedEngine

    class Idle:
        def __getitem__(self, grid):
            return lambda *_, **__: None

    for kernel in ("store_kernel", "attend_kernel"):
        monkeypatch.setattr(decoding, kernel, Idle())
    monkeypatch.setattr("tsrt.llm.engine.choose_backend", lambda *_: "triton")
    engine = PackedEngine(model, torch.device("meta"), torch.bfloat16, "triton")
    inputs = [torch.zeros(shape, dtype=torch.int64, device="meta") for shape in [(8,), (8, 3, 2)]]
    assert engine.step.function(inputs).shape == (8, 64)
