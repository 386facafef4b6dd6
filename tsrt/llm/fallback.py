"""Any other causal model, through its own forward: one prompt at a time, its cache copied."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsrt.errors import InputError

PROBE_TOLERANCE = {torch.float32: 1e-3}  # as a share of the logits' spread; 16 bits get 0.25


class TransformersEngine:
    """An `Engine` whose states are logits. It runs the caller's own model, where that is."""

    max_prompts, max_rows, max_slots = 1, 32, 1 << 62

    def __init__(self, model: Any) -> None:
        self.refresh(model)
        self._check_cache()

    def refresh(self, model: Any) -> None:
        if any(hasattr(parameter, "full_tensor") for parameter in model.parameters()):
            # Ranks finish their answers at different steps, and would wait on one another for ever.
            raise InputError(
                "A sharded model can be sampled only if it is a Llama, Mistral, Qwen2 or Qwen3, "
                "plain or with LoRA. Train this one with DDP."
            )
        self.model, self.device = model, model.device
        trims = "logits_to_keep" in signature(model.forward).parameters
        self.options = {"use_cache": True, **({"logits_to_keep": 1} if trims else {})}
        self.cache: dict[str, Any] = {}

    def begin(self, prompts: Sequence[Tensor], owners: np.ndarray, limits: np.ndarray) -> Tensor:
        self.end()
        prompt = prompts[0][None].to(self.device)
        self.rows = [0] * len(owners)
        if prompt.ndim == 2:
            return self._forward(input_ids=prompt).expand(len(owners), -1)
        return self._forward(inputs_embeds=prompt.to(self.model.dtype)).expand(len(owners), -1)

    def advance(self, kept: list[int], tokens: list[int]) -> Tensor:
        sources, self.rows = [self.rows[row] for row in kept], list(range(len(kept)))
        for cache in self.cache.values():
            cache.reorder_cache(torch.tensor(sources, device=self.device))
        return self._forward(input_ids=torch.tensor(tokens, device=self.device)[:, None])

    def end(self) -> None:
        self.cache = {}

    release = end

    def head(self, allowed: Tensor | None) -> Callable[[Tensor], Tensor]:
        return lambda logits: logits if allowed is None else logits[:, allowed]

    def _forward(self, **inputs: Tensor) -> Tensor:
        training = [module for module in self.model.modules() if module.training]
        try:  # in training, dropout is on and gradient checkpointing turns the cache off
            for module in training:
                module.training = False
            output = self.model(**inputs, **self.cache, **self.options)
        finally:
            for module in training:
                module.training = True
        # The cache goes back in under the name that it came out with, which varies by family.
        self.cache = {k: v for k, v in output.items() if hasattr(v, "reorder_cache")}
        return output.logits[:, -1].float()

    def _check_cache(self) -> None:
        """Refuse a model whose cached steps do not give what its whole forward does."""
        ids, two = torch.arange(5, 11), np.zeros(2, dtype=np.int64)
        refusal = (
            f"tsrt cannot sample from {type(self.model).__name__} step by step. Serve it with "
            "vLLM or `transformers serve`, and give the URL."
        )
        try:
            expected = self.begin([ids], two, two)[0]
            self.begin([ids[:-2]], two, two)
            self.advance([0, 1], [0, int(ids[-2])])
            stepped = self.advance([1], [int(ids[-1])])[0]
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{refusal} ({error})") from error
        tolerance = PROBE_TOLERANCE.get(self.model.dtype, 0.25) * expected.std()
        if not self.cache or not (stepped - expected).std() <= tolerance:
            raise InputError(refusal)
        self.end()
