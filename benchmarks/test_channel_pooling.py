"""channel_pool on ragged batches, with 8 heads over MOMENT-1-base's width."""

import pytest

from benchmarks.contest import contend, contenders, ragged, random
from tsrt.ops import channel_pool


def plain(tokens, query, mask):
    """The fewest steps, which need padding to be finite."""
    parts = tokens.unflatten(3, query.shape)
    scores = (parts * query).sum(4) * query.shape[1] ** -0.5
    weights = scores.masked_fill(~mask[..., None], -1e30).softmax(1) * mask[..., None]
    return (weights[..., None] * parts).sum(1).flatten(2)


@contenders
@pytest.mark.parametrize(("channels", "backward"), [(8, False), (8, True), (256, False)])
def test_channel_pool(measure, device, channels, backward, name):
    batch = max(2, {"cpu": 64, "cuda": 8192}[device.type] // channels)
    tokens, query = random(batch, channels, 64, 768, device=device), random(8, 96, device=device)
    mask = ragged(batch, channels, 64, device)
    forward = mask.float().mean().item() + 1 / channels
    traffic = tokens.nbytes * (2 * forward + 1 if backward else forward)
    case = f"channel_pool {batch} x {channels} x 64"
    contend(measure, case, name, channel_pool, plain, [tokens, query, mask], traffic, backward)
