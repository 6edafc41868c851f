"""A timm network, cut into the frozen part that is cached and the tail that may train."""

import hashlib
import threading
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fedcd.encoders.compact import compact
from fedcd.encoders.cpu_blocks import rearrange
from fedcd.encoders.folded import FoldedBlock, PlainBlocks, Tokens, can_fold
from fedcd.encoders.hardware import WEIGHT_BITS, float_type, has_fast_bf16
from fedcd.errors import InputError, RunError, unknown

RANDOM_WEIGHTS = "random"
Tail = FoldedBlock | PlainBlocks
seeded_construction = threading.RLock()
"""Modules draw their first weights from the global generator, so only one thread may build at a time."""


@dataclass(frozen=True)
class Backbone:
    name: str
    size: int | None = None
    """Side of the input in pixels; by default the network's own, but at most 224."""
    weights: str | None = None
    """A file of weights, or RANDOM_WEIGHTS; by default the published ones."""
    precision: str = "fp32"

    @property
    def network(self) -> Any:
        with seeded_construction:
            return load_network(self.name, self.size, self.weights)

    @property
    def side(self) -> int:
        return input_side(self.name, self.size)

    @property
    def depth(self) -> int:
        """The number of blocks of a plain ViT; 0 for other networks, which stay frozen."""
        from timm.models.vision_transformer import VisionTransformer

        network = self.network
        return len(network.blocks) if type(network) is VisionTransformer and network.attn_pool is None else 0

    def fingerprint(self) -> str:
        return weights_digest(replace(self, precision="fp32"))

    def tail(self, reach: int = 1, trained: int = 1) -> Tail:
        """A fresh float32 copy of the last `reach` blocks."""
        return cut_tail(self.network, reach, trained)


def cut_tail(vit: Any, reach: int, trained: int = 1) -> Tail:
    reach = min(reach, len(vit.blocks))
    if reach == 1 and can_fold(vit):
        return FoldedBlock(vit)
    return PlainBlocks(vit, reach, min(trained, reach))


def input_tokens(vit: Any, images: Tensor) -> Tensor:
    """What enters the first block."""
    return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))


def step_gain(tail: Tail) -> float:
    """How much LayerScale magnifies the effect of a gradient step: about 50 in DINOv2, and at least 1."""
    scales = [
        p.detach() for name, p in tail.named_parameters() if name.endswith(".gamma") and p.requires_grad
    ]
    return max(float(torch.cat(scales).square().mean()), 1) if scales else 1


def published_config(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        raise InputError(unknown("encoder", name, timm.list_pretrained()))
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        raise InputError(unknown("encoder", name, timm.list_pretrained())) from None


def input_side(name: str, size: int | None) -> int:
    return size or min(224, published_config(name).input_size[-1])


@lru_cache(maxsize=2)
def load_network(name: str, size: int | None, weights: str | None) -> Any:
    import timm

    options: dict[str, Any] = {"num_classes": 0, "pretrained": weights != RANDOM_WEIGHTS}
    if published_config(name).fixed_input_size:
        options["img_size"] = input_side(name, size)
    if weights not in (None, RANDOM_WEIGHTS):
        options["pretrained_cfg_overlay"] = {"file": weights}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            return timm.create_model(name, **options).eval()
        except OSError as error:
            raise RunError(f"could not get the weights of '{name}': {error}") from error


@lru_cache(maxsize=8)
def weights_digest(backbone: Backbone) -> str:
    return state_digest(backbone.network)


def state_digest(network: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Frozen:
    """A backbone on its device and in its precision, turning bytes of pixels into what is cached."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        self.dtype = float_type(backbone.precision)
        self.device, self.depth = device, backbone.depth
        self.batch = 128 if device.type == "cuda" else 8
        self.network = deepcopy(backbone.network).to(device, self.dtype)
        self.mean, self.deviation = (
            255 * torch.tensor(self.network.pretrained_cfg[name], device=device).view(3, 1, 1)
            for name in ("mean", "std")
        )
        self.last = cut_tail(self.network, 1) if self.depth else None
        bits = WEIGHT_BITS.get(backbone.precision)
        packed = backbone.precision == "bf16" and has_fast_bf16(device)
        if self.depth and device.type == "cpu" and (bits or packed):
            rows = self.batch * self.network.patch_embed.num_patches
            for block in self.network.blocks[:-1]:
                rearrange(block, bits, rows)

    @torch.no_grad()
    def __call__(
        self, pixels: Tensor, reaches: list[int], features: bool, compacted: bool = False
    ) -> dict[int, Tokens]:
        """The tokens that enter the last `reach` blocks, for each reach; features count as reach 0."""
        images = ((pixels.to(self.device).permute(0, 3, 1, 2) - self.mean) / self.deviation).to(self.dtype)
        if self.last is None:
            return {0: {"features": self.network(images).float()}}
        vit, found = self.network, {}
        tokens = input_tokens(vit, images)
        for reach in range(self.depth, 1, -1):
            if reach in reaches:
                found[reach] = {"tokens": tokens}
                if reach == min(reaches) and not features:
                    return found
            tokens = vit.blocks[-reach](tokens)
        cached = self.last.prepare(tokens)
        if features:
            found[0] = {"features": self.last(cached).float()}
        if 1 in reaches:
            found[1] = (
                compact(self.last, cached) if compacted and isinstance(self.last, FoldedBlock) else cached
            )
        return found
