"""channel_attention on ragged batches, with 8 heads over MOMENT-1-base's width."""

import pytest
import torch.nn.functional as F

from benchmarks.contest import contend, contenders, ragged, random
from tsrt.ops import channel_attention


def plain(query, key, value, mask):
    """Fused attention on transposed views, which needs padding to be finite."""
    keys = mask.transpose(1, 2).repeat_interleave(8, 1)[:, :, None]
    inputs = (x.flatten(2, 3).transpose(1, 2) for x in (query, key, value))
    mixed = F.scaled_dot_product_attention(*inputs, keys).transpose(1, 2)
    return mixed.unflatten(2, (-1, 8)).where(mask[..., None, None], 0)


@contenders
@pytest.mark.parametrize(("channels", "backward"), [(8, False), (8, True), (256, False)])
def test_channel_attention(measure, device, channels, backward, name):
    batch = max(2, {"cpu": 64, "cuda": 2048}[device.type] // channels)
    inputs = [x.clone() for x in random(3, batch, channels, 64, 8, 96, device=device)]
    mask = ragged(batch, channels, 64, device)
    live = mask.float().mean().item()
    traffic = inputs[0].nbytes * (7 * live + 4 if backward else 3 * live + 1)
    case = f"channel_attention {batch} x {channels} x 64"
    contend(measure, case, name, channel_attention, plain, [*inputs, mask], traffic, backward)
