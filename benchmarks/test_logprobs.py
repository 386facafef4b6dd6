"""token_logprobs with its backward, on Qwen3's vocabulary: time and working memory.

The peers compute no entropy, which would cost them more of both. On two cores this takes about
three minutes, and the full logits need 8 GB.
"""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from benchmarks.contest import random
from tsrt.ops import token_logprobs

TOKENS, WIDTH, VOCABULARY = 4096, 1024, 151_936


def full_logits(hidden, head, tokens):
    return -F.cross_entropy((hidden @ head.T).float(), tokens, reduction="none")


def contender(name, device):
    if name == "tsrt":
        return lambda *inputs: token_logprobs(*inputs).logprobs
    if name == "full logits":
        return full_logits
    if device.type == "cpu":
        pytest.skip("timed only on a GPU")
    if name == "torch.compile":
        return torch.compile(full_logits, dynamic=False)
    if name == "Liger":
        liger = pytest.importorskip("liger_kernel.transformers.fused_linear_cross_entropy")
        loss = liger.LigerFusedLinearCrossEntropyLoss(reduction="none")
        return lambda hidden, head, tokens: -loss(head, hidden, tokens)
    pytest.importorskip("cutlass")
    liger = pytest.importorskip("liger_kernel.ops.fused_linear_scaled_cross_entropy")
    return lambda *inputs: -liger.LigerFusedLinearScaledCrossEntropyFunction.apply(*inputs)


def reset_peak(device):
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


@pytest.mark.parametrize("name", ["tsrt", "full logits", "torch.compile", "Liger", "Liger, CuTe"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_token_logprobs(measure, device, dtype, name):
    if device.type == "cuda" and dtype == torch.float32:
        pytest.skip("a GPU trains in bfloat16")
    function = contender(name, device)
    hidden = random(TOKENS, WIDTH, device=device, dtype=dtype).requires_grad_()
    head = random(VOCABULARY, WIDTH, device=device, dtype=dtype).div_(16).requires_grad_()
    tokens = torch.arange(TOKENS, device=device) * 37
    weights = random(TOKENS, device=device, dtype=torch.float32)
    with torch.no_grad():
        logits = hidden[:16].double() @ head.double().T
        expected = -F.cross_entropy(logits, tokens[:16], reduction="none")

    def call():
        logprobs = function(hidden, head, tokens)
        torch.autograd.grad((logprobs * weights).sum(), [hidden, head])
        return logprobs.detach()

    def error(logprobs):
        return (logprobs[:16] - expected).abs().max()

    if device.type == "cuda":
        call()  # tuning and compiling take memory of their own
    reset_peak(device)
    before = peak_bytes(device)
    call()
    working = peak_bytes(device) - before - head.nbytes  # the head's gradient aside
    case = f"token_logprobs with backward, {dtype}, {device.type}"
    rounds = 10 if device.type == "cuda" else 1
    measure(case, name, call, rounds, error, working_MB=round(working / 1e6))
