from functools import partial

import pytest
import torch

from tests.ops.kernel_checks import (
    DTYPES,
    assert_compiles,
    assert_matches,
    assert_replays,
    chance,
    far_apart,
    normal,
    scattered,
    with_gradients,
)
from tsrt import InputError
from tsrt.ops import logprobs, token_logprobs

both_backends = pytest.mark.parametrize("backend", ["torch", "triton"])


def full_logits(hidden, head, tokens, temperature=1.0, is_open=None):
    logits = hidden.double() @ head.double().T / temperature
    if is_open is not None:
        logits = logits.masked_fill(~is_open, -torch.inf)
    distribution = torch.distributions.Categorical(logits=logits)
    return distribution.log_prob(tokens), distribution.entropy()


def problem(shape=(2, 3), width=17, vocabulary=300, **options):
    tokens = torch.randint(vocabulary, shape, generator=torch.Generator().manual_seed(0))
    head = normal(vocabulary, width, seed=1, **options) / width**0.5
    return normal(*shape, width, **options) * 2, head, tokens.to(head.device)


@pytest.fixture
def short_slices(monkeypatch):
    for name, value in [("CPU_SLICE_LOGITS", 1), ("GPU_SLICE_LOGITS", 1), ("SLICE_STEP", 128)]:
        monkeypatch.setattr(logprobs, name, value)


@pytest.mark.usefixtures("short_slices")
@both_backends
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("masked", "temperature"), [(False, 1.0), (True, 0.7)])
def test_matches_full_logits(masked, temperature, dtype, backend, triton_device):
    hidden, head, tokens = problem(dtype=dtype, device=triton_device)
    tokens[0] = torch.tensor([127, 128, 299])  # the slices' edges
    mask = None
    if masked:
        mask = scattered(chance(0.5, 2, 3, 300, device=triton_device))
        mask[0, 1:, :128] = False  # a whole slice
        mask.scatter_(2, tokens[..., None], True)
    options = {"tokens": scattered(tokens), "temperature": temperature}
    ours = partial(token_logprobs, **options, mask=mask, backend=backend)
    oracle = partial(full_logits, **options, is_open=mask)
    assert_matches(
        with_gradients(ours, scattered(hidden), scattered(head)),
        with_gradients(oracle, hidden.double(), head.double()),
        dtype,
    )


def test_kernel_merges_blocks_of_extreme_logits(triton_device):
    hidden, head, tokens = problem((3,), 8, 4501, device=triton_device)
    hidden, head = ((x * 32).round() / 32 for x in (hidden, head))  # so that the logits are exact
    options = {"tokens": tokens, "temperature": 1 / 16}
    results = with_gradients(partial(token_logprobs, **options, backend="triton"), hidden, head)
    assert results[0].min() < -90
    assert_matches(results, with_gradients(partial(full_logits, **options), hidden, head))


@both_backends
@pytest.mark.parametrize("masked", [False, True])
def test_allowed_tokens(masked, backend, triton_device):
    hidden, head, _ = problem(device=triton_device)
    allowed = torch.tensor([250, 3, 77, 3, 9], device=triton_device)  # unsorted, with a repeat
    tokens = allowed[:3].expand(2, 3)
    is_open = torch.zeros(2, 3, 300, dtype=torch.bool, device=triton_device)
    is_open[..., allowed] = True
    is_open[1, :, 9] = not masked
    mask = is_open[:, :1, allowed] if masked else None
    ours = partial(token_logprobs, tokens=tokens, allowed=allowed, mask=mask, backend=backend)
    oracle = partial(full_logits, tokens=tokens, is_open=is_open)
    assert_matches(with_gradients(ours, hidden, head), with_gradients(oracle, hidden, head))


@both_backends
@pytest.mark.parametrize("restricted", [False, True])
def test_padding_and_closed_tokens(restricted, backend, triton_device):
    hidden, head, _ = problem((5,), device=triton_device)
    tokens = torch.tensor([4, -100, 7, 300, 4], device=triton_device)
    hidden[1] = torch.nan
    mask = torch.ones(5, 300, dtype=torch.bool, device=triton_device)
    mask[2, 7], mask[4] = False, False
    allowed = torch.arange(300, device=triton_device) if restricted else None

    def oracle(hidden, head):
        scored = [0, 2, 3]
        chosen, entropy = full_logits(hidden[scored], head, tokens[:1], is_open=mask[scored])
        zero, never = chosen.new_zeros(()), chosen.new_full((), -torch.inf)
        return (
            torch.stack([chosen[0], zero, never, never, never]),
            torch.stack([entropy[0], zero, entropy[1], entropy[2], zero]),
        )

    ours = partial(token_logprobs, tokens=tokens, allowed=allowed, mask=mask, backend=backend)
    assert_matches(with_gradients(ours, hidden, head), with_gradients(oracle, hidden, head))


@both_backends
def test_no_tokens(backend, triton_device):
    hidden, head, tokens = problem((0,), device=triton_device)
    results = with_gradients(partial(token_logprobs, tokens=tokens, backend=backend), hidden, head)
    assert_matches(results, [torch.zeros(0), torch.zeros(0), hidden, torch.zeros_like(head)])


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_are_64_bit(axis, triton_device):
    inputs = problem((3,), vocabulary=20, device=triton_device)
    mask = chance(0.8, 3, 20, device=triton_device)
    ours = token_logprobs(*inputs, mask=far_apart(mask, axis), backend="triton")
    assert_matches(ours, token_logprobs(*inputs, mask=mask, backend="torch"))


@pytest.mark.usefixtures("short_slices")
def test_one_gradient_at_a_time():
    hidden, head, tokens = problem(dtype=torch.float64)
    expected = with_gradients(partial(full_logits, tokens=tokens), hidden, head)
    frozen_head = with_gradients(lambda x: token_logprobs(x, head, tokens), hidden)
    frozen_body = with_gradients(lambda x: token_logprobs(hidden, x, tokens), head)
    assert_matches([*frozen_head, frozen_body[-1]], expected, torch.float64)


@pytest.mark.usefixtures("short_slices")
def test_autocast_lowers_the_products_only(device):
    hidden, head, tokens = problem(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        results = with_gradients(partial(token_logprobs, tokens=tokens), hidden, head)
    assert {result.dtype for result in results} == {torch.float32}
    assert not torch.equal(results[0], token_logprobs(hidden, head, tokens).logprobs)
    expected = with_gradients(partial(full_logits, tokens=tokens), hidden, head)
    assert_matches(results, expected, torch.bfloat16)


def test_never_holds_all_logits():
    hidden, head, tokens = problem((1024,), 4, 20_000)
    with torch.profiler.profile(profile_memory=True) as profile:
        with_gradients(partial(token_logprobs, tokens=tokens), hidden, head)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < 1024 * 20_000 * 4 / 8


@both_backends
def test_composes_with_torch_compile(backend, triton_device):
    hidden, head, tokens = problem(device=triton_device)
    options = {"tokens": tokens, "allowed": tokens.flatten(), "temperature": 0.5}
    assert_compiles(partial(token_logprobs, **options, backend=backend), hidden, head)


@pytest.mark.gpu
def test_composes_with_cuda_graphs():
    hidden, head, tokens = problem(device="cuda")
    assert_replays(partial(token_logprobs, allowed=tokens.flatten()), hidden, head, tokens)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temperature": 0}, "temperature must be above 0"),
        ({"temperature": float("nan")}, "temperature must be above 0"),
        ({"tokens": torch.zeros(2, 3)}, "int32 or int64"),
        ({"head": torch.zeros(17, 300)}, r"hidden must have shape \[2, 3, 300\]"),
        ({"allowed": torch.ones(300, dtype=torch.bool)}, "allowed must hold token ids"),
        ({"allowed": torch.tensor([0, 300])}, "from 0 to 299"),
        ({"allowed": torch.zeros(0, dtype=torch.long)}, "one or more ids"),
        ({"mask": torch.ones(2, 3)}, r"mask must have shape \[2, 3, 300\]"),
    ],
)
def test_refusals(change, message):
    arguments = dict(zip(["hidden", "head", "tokens"], problem(), strict=True))
    with pytest.raises(InputError, match=message):
        token_logprobs(**arguments | change)
