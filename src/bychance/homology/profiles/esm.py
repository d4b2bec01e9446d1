"""The forward pass of ESM-2 (Lin et al. 2023), a protein language model, on batches without padding."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

_TOKENS = "^_$?LAGVSERTIDPKQNFYMHWCXBUZO"
_TOKEN_INDICES = np.full(256, _TOKENS.index("X"))
_TOKEN_INDICES[list(_TOKENS.encode())] = range(len(_TOKENS))
_HEAD_COUNT = 20
_INPUT_SCALE = 0.88
"""The model was trained with 12% of its tokens zeroed, and scales its input down when none are."""
MAX_SEGMENT_LENGTH = 512
"""Attention is quadratic in a segment's length, and a domain seldom needs more context than this."""
_SEGMENT_OVERLAP = 96
_TOKENS_PER_BATCH = {"cpu": 1300, "cuda": 32_768}
"""On a CPU, a batch of this size stays in the cache."""
_ATTENTION_CELLS_PER_BATCH = {"cpu": 2**18, "cuda": 2**24}
_MAX_SAFE_EXPONENT = 100
"""A softmax denominator beyond 2 to plus or minus this power may have overflowed or underflowed."""

_Affine = tuple[Tensor, Tensor]
"""A weight and a bias."""


class Segment(NamedTuple):
    """A part of a protein that the model reads in one piece."""

    positions: slice
    retained: slice
    """The part of the segment whose hidden states are used. The retained parts tile the protein."""


def split_into_segments(length: int) -> list[Segment]:
    """Divide a protein of `length` residues into overlapping segments of at most `MAX_SEGMENT_LENGTH`."""
    margin = _SEGMENT_OVERLAP // 2
    inner_length = length - _SEGMENT_OVERLAP
    segment_count = max(1, math.ceil(inner_length / (MAX_SEGMENT_LENGTH - _SEGMENT_OVERLAP)))
    boundaries = [margin + inner_length * k // segment_count for k in range(segment_count + 1)]
    segments = []
    for k, (start, end) in enumerate(pairwise(boundaries)):
        retained = slice(margin if k > 0 else None, -margin if k < segment_count - 1 else None)
        segments.append(Segment(slice(start - margin, end + margin), retained))
    return segments


def _select_dtype(device: str) -> torch.dtype:
    """Return bfloat16 if `device` has instructions for it. Emulating it is slower than float32."""
    if device == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32


class _Linear:
    """A linear layer. In bfloat16 on a CPU, its weights are packed once for oneDNN, as PyTorch's compiler would do."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._is_packed = weight.is_cpu and weight.dtype == torch.bfloat16
        if self._is_packed:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, MAX_SEGMENT_LENGTH)
        self._weight = weight
        self._bias = bias

    def __call__(self, inputs: Tensor, applies_gelu: bool = False) -> Tensor:
        if self._is_packed:
            activation = "gelu" if applies_gelu else "none"
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, activation, [], "none")
        outputs = functional.linear(inputs, self._weight, self._bias)
        return functional.gelu(outputs) if applies_gelu else outputs


class _TransformerLayer(NamedTuple):
    query_key_value: _Linear
    attention_output: _Linear
    feed_forward_input: _Linear
    feed_forward_output: _Linear


def _fold_layer_norm(norm: _Affine, linear: _Affine) -> _Affine:
    """Return the linear layer that applies the gain and shift of `norm`, and then `linear`."""
    gain, shift = norm
    weight, bias = linear
    return weight * gain, bias + weight @ shift


def _build_layer(tensors: dict[str, Tensor], layer_index: int, dtype: torch.dtype) -> _TransformerLayer:
    """Return one layer of the checkpoint's `tensors`, with every scale folded into the linear layer that follows it."""

    def get_affine(name: str) -> _Affine:
        prefix = f"esm.encoder.layer.{layer_index}.{name}"
        return tensors[f"{prefix}.weight"], tensors[f"{prefix}.bias"]

    query_weight, query_bias = get_affine("attention.self.query")
    key_weight, key_bias = get_affine("attention.self.key")
    value_weight, value_bias = get_affine("attention.self.value")
    width = len(query_bias)
    # The two coordinates that rotate together become adjacent, so that a rotation is a complex product.
    order = torch.arange(width).view(_HEAD_COUNT, 2, -1).transpose(1, 2).flatten()
    logit_scale = math.log2(math.e) / math.sqrt(width / _HEAD_COUNT)
    attention_weight = torch.cat([query_weight[order] * logit_scale, key_weight[order], value_weight])
    attention_bias = torch.cat([query_bias[order] * logit_scale, key_bias[order], value_bias])
    affines = [
        _fold_layer_norm(get_affine("attention.LayerNorm"), (attention_weight, attention_bias)),
        get_affine("attention.output.dense"),
        _fold_layer_norm(get_affine("LayerNorm"), get_affine("intermediate.dense")),
        get_affine("output.dense"),
    ]
    return _TransformerLayer(*(_Linear(weight.to(dtype), bias.to(dtype)) for weight, bias in affines))


def compute_attention(query: Tensor, transposed_key: Tensor, value: Tensor) -> Tensor:
    """Return each head's attention output within one segment, where the logits are in bits.

    A column of ones in `value` yields the softmax's denominator, and the maximum logit is subtracted only in the heads
    that need it. With heads this narrow, that is faster than PyTorch's fused attention.
    """
    heads_per_batch = max(1, _ATTENTION_CELLS_PER_BATCH[query.device.type] // query.shape[1] ** 2)
    operands = (query, transposed_key, functional.pad(value, (0, 1), value=1))
    batches = zip(*(operand.split(heads_per_batch) for operand in operands), strict=True)
    sums = torch.cat([torch.bmm(torch.bmm(queries, keys).exp2_(), values) for queries, keys, values in batches])
    outputs = sums[..., :-1] / sums[..., -1:]
    is_safe = sums[..., -1].log2().abs().amax(1) < _MAX_SAFE_EXPONENT
    unsafe_heads = (~is_safe).nonzero()[:, 0]
    if len(unsafe_heads):
        logits = torch.bmm(query[unsafe_heads], transposed_key[unsafe_heads]).float() * math.log(2)
        outputs[unsafe_heads] = torch.bmm(logits.softmax(2).to(value.dtype), value[unsafe_heads])
    return outputs


def _attend_within_segments(projections: Tensor, rotations: Tensor, token_counts: list[int]) -> Tensor:
    """Apply the rotary position encoding to a batch's queries and keys, and return the concatenated heads' outputs."""
    heads = projections.view(len(projections), 3 * _HEAD_COUNT, -1)
    rotated = heads[:, : 2 * _HEAD_COUNT].to(torch.float32, copy=True)
    torch.view_as_complex(rotated.unflatten(2, (-1, 2))).mul_(rotations)
    heads[:, : 2 * _HEAD_COUNT] = rotated
    outputs = heads.new_empty(len(heads), _HEAD_COUNT, heads.shape[2])
    for segment_heads, segment_outputs in zip(heads.split(token_counts), outputs.split(token_counts), strict=True):
        query, key, value = segment_heads.transpose(0, 1).chunk(3)
        segment_outputs[:] = compute_attention(query.contiguous(), key.mT.contiguous(), value).transpose(0, 1)
    return outputs.flatten(1)


class Esm:
    """Computes the standardised hidden states after the one-based `output_layers`, concatenated for each residue."""

    def __init__(self, weights_path: Path, output_layers: Sequence[int], dtype: torch.dtype | None = None) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._dtype = dtype or _select_dtype(self._device)
        self._output_layers = list(output_layers)
        tensors = load_file(weights_path, device=self._device)
        self._token_embeddings = tensors["esm.embeddings.word_embeddings.weight"] * _INPUT_SCALE
        self._layers = [_build_layer(tensors, layer_index, self._dtype) for layer_index in range(max(output_layers))]
        frequencies = tensors["esm.encoder.layer.0.attention.self.rotary_embeddings.inv_freq"]
        angles = torch.outer(torch.arange(MAX_SEGMENT_LENGTH + 2, device=self._device), frequencies)
        self._rotations = torch.polar(torch.ones_like(angles), angles)

    def iter_states(self, proteins: Sequence[str]) -> Iterator[Tensor]:
        """Yield each protein's hidden states (residue, coordinate)."""
        all_segments = [split_into_segments(len(protein)) for protein in proteins]
        texts = [
            protein[segment.positions]
            for protein, segments in zip(proteins, all_segments, strict=True)
            for segment in segments
        ]
        segment_states = self._iter_segment_states(texts)
        for segments in all_segments:
            yield torch.cat([next(segment_states)[segment.retained] for segment in segments])

    def _iter_segment_states(self, texts: list[str]) -> Iterator[Tensor]:
        batch_start = 0
        residue_count = 0
        for batch_end, text in enumerate(texts, 1):
            residue_count += len(text)
            if batch_end == len(texts) or residue_count + len(texts[batch_end]) > _TOKENS_PER_BATCH[self._device]:
                yield from self._run_batch(texts[batch_start:batch_end])
                batch_start = batch_end
                residue_count = 0

    @torch.no_grad()
    def _run_batch(self, texts: list[str]) -> list[Tensor]:
        """Return the hidden states of each segment's residues, without its start and end tokens."""
        characters = np.frombuffer("".join(f"^{text}$" for text in texts).encode(), np.uint8)
        hidden = self._token_embeddings[torch.from_numpy(_TOKEN_INDICES[characters])]
        token_counts = [len(text) + 2 for text in texts]
        rotations = torch.cat([self._rotations[:token_count] for token_count in token_counts])[:, None]
        standardised = self._standardise_states(hidden)
        outputs = []
        for layer_number, layer in enumerate(self._layers, 1):
            attended = _attend_within_segments(layer.query_key_value(standardised), rotations, token_counts)
            hidden += layer.attention_output(attended)
            activations = layer.feed_forward_input(self._standardise_states(hidden), applies_gelu=True)
            hidden += layer.feed_forward_output(activations)
            standardised = self._standardise_states(hidden)
            if layer_number in self._output_layers:
                outputs.append(standardised)
        return [states[1:-1] for states in torch.cat(outputs, 1).split(token_counts)]

    def _standardise_states(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, [hidden.shape[1]]).to(self._dtype)
