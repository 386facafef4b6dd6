import pytest
import torch

import tsrt
from tests.llm.tiny import tiny_model, tiny_tokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def llm(model):
    return tsrt.llm.LocalLLM(model, tiny_tokenizer(), "cpu", "float32")


@pytest.fixture(scope="module")
def smollm():
    """The real model, and a sampler of it."""
    try:
        model, tokenizer = tsrt.llm.load_pretrained(SMOLLM, torch.float32)
    except tsrt.InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(f"needs {SMOLLM} from the hub")
    return model, tsrt.llm.LocalLLM(model, tokenizer, "cpu", "float32")
