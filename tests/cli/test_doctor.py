import re

import pytest
import torch

from tsrt.ops import backends


def test_kernels_pass_on_this_machine(run_tsrt, device):
    code, out, _ = run_tsrt("doctor")
    assert code == 0, out
    assert re.search(rf"segment_attention +\w+ +{device.type}\S* +ok", out)


@pytest.mark.parametrize("wrong", [1.01, torch.nan])
def test_a_wrong_kernel_fails(run_tsrt, monkeypatch, wrong):
    def run(device, backend):
        return torch.ones(3), torch.tensor([1.0 if backend == "torch" else wrong])

    run_tsrt("doctor")  # imports the real checks, so that they stay out of the list below
    monkeypatch.setattr(backends, "SELF_CHECKS", [backends.SelfCheck("op", ("cpp",), 1e-4, run)])
    code, out, _ = run_tsrt("doctor")
    assert code == 1
    assert "FAILED" in out
