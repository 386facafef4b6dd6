import copy

import pytest
import torch

pytest.importorskip("transformers")

from tests.llm.tiny import random_ids, tiny_model
from tsrt.training.scoring import Group, score_answers, share_prompts


def answers(lengths, seed):
    rows = [random_ids(length, seed + index) for index, length in enumerate(lengths)]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)


def constrained(prompt, seed):
    generator = torch.Generator().manual_seed(seed)
    allowed = torch.arange(20, 29) + seed
    columns = torch.randint(9, (3, 4), generator=generator)
    mask = (torch.rand(3, 4, 9, generator=generator) < 0.5).scatter(2, columns[..., None], True)
    tokens = allowed[columns]
    tokens[1, 2:] = -1
    return Group(prompt, tokens, allowed, mask)


def after(start, length, seed):
    return torch.cat([random_ids(start, 99), random_ids(length, seed)])


CASES = {
    "long prompt": lambda: [Group(random_ids(400), answers([48, 1, 30, 48, 2, 47, 48, 9], 1))],
    "long answers": lambda: [Group(random_ids(1), answers([200, 150, 3], 1))],
    "many short": lambda: [Group(random_ids(5 + i, i), answers([3, 7], i)) for i in range(20)],
    "common start": lambda: [Group(after(140, n, n), answers([4, 9], n)) for n in (0, 3, 150)],
    "repeated answers": lambda: [Group(random_ids(9), answers([5, 1], 1)[[0, 1, 0, 1, 0]])] * 2,
    "constraints": lambda: [
        constrained(random_ids(6), 1),
        constrained(random_ids(7), 1),
        Group(random_ids(8), answers([3, 2], 1)),
        constrained(random_ids(9), 2),
    ],
}


def one_at_a_time(model, groups, temperature):
    """Each answer with its own copy of the prompt, through transformers' logits."""
    scores, embed = [], model.get_input_embeddings()
    for group in groups:
        prompt = group.prompt.to(model.device)
        prompt = embed(prompt) if prompt.ndim == 1 else prompt
        for index, row in enumerate(group.tokens.to(model.device)):
            row = row[row >= 0]
            logits = model(inputs_embeds=torch.cat([prompt, embed(row)])[None]).logits[0]
            logits = logits[len(prompt) - 1 : -1] / temperature
            if group.allowed is not None:
                penalty = torch.full(logits.shape, -1e9)
                penalty[:, group.allowed] = torch.where(group.mask[index, : len(row)], 0, -1e9)
                logits = logits + penalty.to(logits)
            scores.append(logits.log_softmax(1)[range(len(row)), row])
    return torch.cat(scores)


def compare(model, groups, inputs=(), shares=True):
    """The largest error of a gradient, as a share of that tensor's largest value."""
    ours = copy.deepcopy(model)
    assert (share_prompts(ours) is None) == shares
    expected = one_at_a_time(model, groups, 0.7)
    actual = score_answers(ours, groups, 0.7).logprobs
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    weights = torch.randn(len(actual), generator=torch.Generator().manual_seed(0)).to(actual)
    wanted = torch.autograd.grad(expected @ weights, [*model.parameters(), *inputs])
    found = torch.autograd.grad(actual @ weights, [*ours.parameters(), *inputs])
    return max((a - b).abs().max() / b.abs().max() for a, b in zip(found, wanted, strict=True))


@pytest.mark.parametrize("family", ["qwen3", "llama"])
@pytest.mark.parametrize("case", CASES)
def test_shared_prompts_give_the_gradients_of_repeated_ones(device, family, case):
    assert compare(tiny_model(family).to(device), CASES[case]()) < 1e-4


@pytest.mark.parametrize("lengths", [[4, 6], [1, 1]])
def test_gradients_reach_prompts_given_as_embeddings(device, lengths):
    torch.manual_seed(0)
    prompts = [torch.randn(n, 64, device=device, requires_grad=True) for n in (11, 130)]
    groups = [Group(prompt, answers(lengths, 3)) for prompt in prompts]
    assert compare(tiny_model(tie_word_embeddings=True).to(device), groups, prompts) < 1e-4


@pytest.mark.parametrize(
    ("family", "changes"),
    [("gemma2", {"final_logit_softcapping": 2.0}), ("mistral", {"sliding_window": 4})],
)
def test_other_families_are_scored_through_their_own_forward(family, changes):
    assert compare(tiny_model(family, **changes), CASES["constraints"](), shares=False) < 1e-4


def test_each_shared_token_is_computed_once():
    model, counts = tiny_model(), []
    share_prompts(model)
    model.model.layers[0].mlp.register_forward_hook(lambda _, x, y: counts.append(y.shape[1]))
    score_answers(model, [Group(after(40, 10, n), answers([6] * 8, 10 * n)) for n in (1, 2)])
    assert counts == [40 + 2 * (10 + 8 * 5)]


def test_bfloat16_stays_near_float32(device):
    model, groups = tiny_model().to(device), CASES["common start"]()
    expected = one_at_a_time(model, groups, 1.0)
    share_prompts(model)
    with torch.autocast(device.type, torch.bfloat16):
        actual = score_answers(model, groups).logprobs
    actual.sum().backward()
    assert (actual - expected).abs().mean() < 0.05
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
