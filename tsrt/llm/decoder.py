"""The Llama-style decoder on packed layers: norms folded in, q, k, v and the gates joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tsrt.errors import InputError
from tsrt.llm.attention import HeadNorm, Rows, cached_attention
from tsrt.llm.weights import matrix, whole
from tsrt.ops.activation import Activation
from tsrt.ops.backends import Backend
from tsrt.ops.linear import PackedLinear, float_type
from tsrt.ops.norm import rms_norm


@dataclass
class Layer:
    qkv: PackedLinear
    head_norm: HeadNorm | None
    out: PackedLinear
    expand: PackedLinear
    contract: PackedLinear

    def tensors(self) -> list[Tensor]:
        linears = (self.qkv, self.out, self.expand, self.contract)
        found = [x for linear in linears for x in (linear.weight, linear.bias) if x is not None]
        return found + ([self.head_norm.gains] if self.head_norm else [])


class Decoder:
    """A copy of a model that `weights.obstacle` accepts."""

    head_rows: Tensor
    _whole_head: PackedLinear | None

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.products, self.dtype = device, dtype, float_type(dtype)
        self.shapes = _shapes(model)
        body = model.model
        self.kv_heads = model.config.num_key_value_heads
        self.head_width = body.layers[0].self_attn.head_dim
        self.frequencies = body.rotary_emb.inv_freq.to(device, torch.float32, copy=True)
        self.rotary_scale = body.rotary_emb.attention_scaling
        self.eps = body.norm.variance_epsilon
        self.gain = self._floats(body.norm.weight)
        self.layers = [self._pack_layer(layer) for layer in body.layers]
        self.embeddings = whole(body.embed_tokens.weight).to(device, self.dtype, copy=True)
        self._load_head(model)

    def refresh(self, model: Any, in_place: bool) -> None:
        """Take new weights, a layer at a time. CUDA graphs need them `in_place`."""
        if _shapes(model) != self.shapes:
            raise InputError("This model's sizes are not the first one's. Make a new LocalLLM.")
        for index, source in enumerate(model.model.layers):
            layer = self._pack_layer(source)
            if in_place:
                for old, new in zip(self.layers[index].tensors(), layer.tensors(), strict=True):
                    old.copy_(new)
            else:
                self.layers[index] = layer
        self.gain.copy_(whole(model.model.norm.weight))
        self.embeddings.copy_(whole(model.model.embed_tokens.weight))
        self._load_head(model)

    def __call__(
        self, x: Tensor, cache: Tensor, spans: Tensor, backend: Backend, last: Tensor | None = None
    ) -> Tensor:
        """Embeddings [rows, width] to what the head reads; for prompts, at the rows `last` only."""
        rows = Rows(spans, self.frequencies, self.rotary_scale, prompts=last is not None)
        x = x.float()
        for layer, stored in zip(self.layers, cache, strict=True):
            mixed = cached_attention(layer.qkv(x), stored, rows, layer.head_norm, backend)
            if last is not None and layer is self.layers[-1]:
                if not len(last):
                    return x[:0]
                x, mixed = x[last], mixed[last]
            x = layer.out(mixed, x)
            x = layer.contract(layer.expand(x), x)
        return rms_norm(x, self.eps) * self.gain

    def head(self, allowed: Tensor | None) -> PackedLinear:
        """The layer that gives the logits of the `allowed` tokens, or of them all."""
        if allowed is not None:
            return PackedLinear(self.head_rows[allowed].float())
        if self._whole_head is None:  # constrained answers never need it
            self._whole_head = PackedLinear(self.head_rows, dtype=self.products)
        return self._whole_head

    def _load_head(self, model: Any) -> None:
        self._whole_head = None
        self.head_rows = self.embeddings
        head = model.lm_head
        if head.weight is not model.model.embed_tokens.weight or hasattr(head, "lora_A"):
            self.head_rows = matrix(head).to(self.device, self.dtype, copy=True)

    def _floats(self, parameter: Tensor) -> Tensor:
        return whole(parameter).to(self.device, torch.float32, copy=True)

    def _pack_layer(self, layer: Any) -> Layer:
        attention, mlp, head_norm = layer.self_attn, layer.mlp, None
        if hasattr(attention, "q_norm"):
            gains = [self._floats(norm.weight) for norm in (attention.q_norm, attention.k_norm)]
            head_norm = HeadNorm(torch.stack(gains), attention.q_norm.variance_epsilon)
        return Layer(
            self._pack(
                [attention.q_proj, attention.k_proj, attention.v_proj], layer.input_layernorm
            ),
            head_norm,
            self._pack([attention.o_proj]),
            self._pack([mlp.gate_proj, mlp.up_proj], layer.post_attention_layernorm, "gated_silu"),
            self._pack([mlp.down_proj]),
        )

    def _pack(
        self, parts: Sequence[Any], norm: Any = None, activation: Activation = "none"
    ) -> PackedLinear:
        heights = [part.weight.shape[0] for part in parts]
        size = (sum(heights), parts[0].weight.shape[1])
        joined = torch.empty(size, device=self.device, dtype=self.dtype)
        gain = None if norm is None else self._floats(norm.weight)
        for part, rows in zip(parts, joined.split(heights), strict=True):
            weight = matrix(part).to(self.device)
            rows.copy_(weight if gain is None else weight * gain)
        biases = [self._floats(part.bias) for part in parts if part.bias is not None]
        return PackedLinear(
            joined,
            torch.cat(biases) if biases else None,
            dtype=self.products,
            norm_eps=None if norm is None else norm.variance_epsilon,
            activation=activation,
        )


def _shapes(model: Any) -> list[Any]:
    first = model.model.layers[0]
    parts = (model.lm_head, first.self_attn.q_proj, first.self_attn.k_proj, first.mlp.up_proj)
    sizes = [tuple(part.weight.shape) for part in parts]
    return [model.config.model_type, len(model.model.layers), first.self_attn.head_dim, *sizes]
