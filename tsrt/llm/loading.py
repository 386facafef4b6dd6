"""A causal model and its tokenizer from the hub or a folder: no pickle, and no remote code."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tsrt.errors import InputError, require_extra
from tsrt.models.checkpoints import CONFIG, locate


def load_pretrained(name: str | PathLike[str], dtype: torch.dtype | None = None) -> tuple[Any, Any]:
    """transformers' model, on the CPU and by default in its stored type, and its tokenizer."""
    if "://" in str(name):
        raise InputError("This needs the model's weights: give a hub name or a folder, not a URL.")
    require_extra("llm", "transformers")
    locate(name, CONFIG)  # refuses a wrong name before the slow import
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = Path(name).expanduser()
    source = str(folder if folder.is_dir() else name)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source,
            dtype=dtype or "auto",
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Exception as error:  # transformers raises its own, safetensors', the hub's and the OS's
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load {name} as a causal language model in safetensors: {reason}"
        ) from error
    model, report = loaded
    if missing := report["missing_keys"]:  # transformers would fill these with random numbers
        raise InputError(f"{name} lacks the tensor {min(missing)}, which its {CONFIG} calls for.")
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise InputError(f"{name} has no tokenizer. Save the model's tokenizer in that folder.")
    return model, tokenizer
