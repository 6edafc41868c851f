"""The trainable parts: a trunk over cached inputs, and the heads that methods put on it."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from fedcd.encoders.folded import Tokens
from fedcd.encoders.hardware import float_type
from fedcd.methods.base import Tensors


class Mixed(nn.Module):
    """Runs a module in the stage's precision, and hands back float32 so that losses stay exact."""

    def __init__(self, inner: nn.Module, precision: str) -> None:
        super().__init__()
        self.inner, self.reduced = inner, float_type(precision) == torch.bfloat16

    def forward(self, inputs: Any) -> Tensor:
        device = next(self.parameters()).device.type
        with torch.autocast(device, torch.bfloat16, enabled=self.reduced, cache_enabled=False):
            return self.inner(inputs).float()


class Adapter(nn.Module):
    """The trunk where there are only features: a residual layer that starts as the identity."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(dimension, max(dimension, 64))
        self.output = nn.Linear(self.hidden.out_features, dimension)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tokens) -> Tensor:
        features = normalize(inputs["features"], dim=1) * inputs["features"].shape[1] ** 0.5
        return features + self.output(nn.functional.gelu(self.hidden(features)))


def mlp(*widths: int) -> nn.Sequential:
    """Starts at the published 0.02 for the published widths, and keeps that gain at others.

    A narrow head would otherwise start with outputs so short that normalising them makes it collapse.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = nn.Linear(inputs, outputs)
        nn.init.trunc_normal_(layer.weight, std=0.02 * ((2048 if layers else 768) / inputs) ** 0.5)
        nn.init.zeros_(layer.bias)
        layers += [layer, nn.GELU()]
    return nn.Sequential(*layers[:-1])


class Projector(Mixed):
    """The contrastive head. Its outputs have unit length."""

    def __init__(self, dimension: int, width: int, precision: str, outputs: int = 256) -> None:
        super().__init__(mlp(dimension, width, width, outputs), precision)

    def forward(self, inputs: Tensor) -> Tensor:
        return normalize(super().forward(inputs), dim=1)


class Prototypes(nn.Module):
    """Cosines to one learned direction per category."""

    def __init__(self, dimension: int, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(count, dimension).uniform_(-1, 1) / dimension**0.5)

    def forward(self, features: Tensor) -> Tensor:
        return cosines(features, self.weight)


def cosines(features: Tensor, directions: Tensor) -> Tensor:
    return linear(normalize(features, dim=1), normalize(directions, dim=1))


def learned(network: nn.Module) -> Tensors:
    """What training changes, and so what travels. These are the network's own tensors, not copies."""
    parameters = {name: value.detach() for name, value in network.named_parameters() if value.requires_grad}
    return parameters | {name: value for name, value in network.named_buffers() if value.is_floating_point()}


@torch.no_grad()
def load_learned(network: nn.Module, weights: Tensors) -> None:
    """Copy in the weights that are given. A head that has grown keeps its old rows."""
    for name, tensor in learned(network).items():
        if name in weights:
            tensor[tuple(map(slice, weights[name].shape))].copy_(weights[name])
