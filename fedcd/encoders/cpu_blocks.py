"""Frozen ViT blocks rearranged for CPUs with bf16 or 8-bit instructions."""

from typing import Any

import torch
from torch import Tensor, nn

from fedcd.encoders.folded import is_ordinary


def activation(gelu: bool) -> tuple[str, list[float], str]:
    """oneDNN's name, scalars and variant for what follows a layer."""
    return ("gelu", [], "none") if gelu else ("none", [], "")


class PackedLinear(nn.Module):
    """Weights laid out once for oneDNN, with the activation fused in."""

    def __init__(self, layer: nn.Linear, gelu: bool, rows: int) -> None:
        super().__init__()
        self.packed, self.bias = (
            torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), rows),
            layer.bias,
        )
        self.activation = activation(gelu)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, *self.activation)


class IntegerLinear(nn.Module):
    """Weights rounded once per output channel, and inputs per image, so that no image affects another."""

    def __init__(self, layer: nn.Linear, gelu: bool, bits: int) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        steps = weight.abs().amax(1).clamp_min(1e-12) / (2 ** (bits - 1) - 1)
        packed = torch.ops.onednn.qlinear_prepack((weight / steps.unsqueeze(1)).round().to(torch.int8), None)
        bias = None if layer.bias is None else layer.bias.detach().float()
        self.fixed = (
            packed,
            steps,
            torch.zeros(len(steps), dtype=torch.long),
            bias,
            1.0,
            0,
            layer.weight.dtype,
            *activation(gelu),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([self.one_image(tokens) for tokens in inputs])

    def one_image(self, tokens: Tensor) -> Tensor:
        low, high = map(float, torch.aminmax(tokens))
        step = max(max(high, 0) - min(low, 0), 1e-6) / 254
        zero = round(max(-low, 0) / step)
        levels = torch.add(torch.tensor([zero + 0.5]), tokens.float(), alpha=1 / step)
        rounded = levels.to(torch.int16).to(torch.uint8)  # the direct conversion is not vectorised
        return torch.ops.onednn.qlinear_pointwise(rounded, step, zero, *self.fixed)


class ImageAttention(nn.Module):
    """Attention one image at a time, which stays in cache and takes under half the fused kernel's time."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj = attention.qkv, attention.proj
        self.heads, self.scale = attention.num_heads, attention.scale

    def forward(self, tokens: Tensor, **_: Any) -> Tensor:
        parts = self.qkv(tokens).unflatten(2, (3, self.heads, -1))
        mixed = torch.empty_like(parts[:, :, 0])
        for image, part in enumerate(parts):
            query, key, value = part.permute(1, 2, 0, 3).contiguous()
            mixed[image] = torch.bmm(torch.bmm(query.mul_(self.scale), key.mT).softmax(2), value).transpose(
                0, 1
            )
        return self.proj(mixed.flatten(2))


def rearrange(block: Any, bits: int | None, rows: int) -> None:
    """Change a block in place, to integers if `bits` is given. A batch usually has `rows` tokens."""
    if not is_ordinary(block):
        return
    block.attn = ImageAttention(block.attn)
    fused = (
        type(block.mlp).__name__ == "Mlp"
        and isinstance(block.mlp.act, nn.GELU)
        and block.mlp.act.approximate == "none"
    )
    for holder, name in ((block.attn, "qkv"), (block.attn, "proj"), (block.mlp, "fc1"), (block.mlp, "fc2")):
        if isinstance(layer := getattr(holder, name, None), nn.Linear):
            gelu = fused and name == "fc1"
            setattr(
                holder, name, IntegerLinear(layer, gelu, bits) if bits else PackedLinear(layer, gelu, rows)
            )
    if fused:
        block.mlp.act = nn.Identity()
