"""Tally: category discovery in which every upload is a sum over a client's samples.

Sums do not depend on how samples are grouped, so any federation gives the centralized result.
docs/tally.md describes the method and lists what each step sends.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.methods.base import Clients, Method, Samples, Stage, Tensors
from fedcd.methods.streaming import Stream
from fedcd.methods.tally_phases import MODEL, PHASES, Fit
from fedcd.methods.tally_space import (
    pick,
    project,
    standardise,
)

STREAM_BELIEF = 0.6


class Tally(Method):
    """Finds categories in frozen features from sums alone, and estimates their number and sizes."""

    width: int = Field(default=384, ge=1)
    """The most directions of the features to keep."""
    fragments: int = Field(default=8, ge=1)
    """Fragments per category in the first, fine partition."""
    parts: float = Field(default=2.5, ge=1)
    """Parts per new category while the head separates new samples from known ones."""
    steps: int = Field(default=10, ge=0)
    """L-BFGS steps for each of the two heads. Each costs two exchanges."""

    def round_count(self, stage: Stage) -> int:
        return len(PHASES)

    def round(self, state: Tensors, stage: Stage, number: int, clients: Clients) -> Tensors:
        return PHASES[number](Fit(self, state, stage, clients))

    def publish(self, state: Tensors) -> Tensors:
        return pick(state, MODEL)

    def embed(self, model: Tensors, samples: Samples, stage: Stage) -> Tensor:
        """The projected sample, followed by the square roots of the head's probabilities."""
        points = project(model, standardise(model, samples))
        beliefs = torch.addmm(model["bias"], points, model["head"].T).softmax(1)
        return torch.cat([points, beliefs.sqrt()], 1) / math.sqrt(2)

    def logits(self, model: Tensors, embedded: Tensor) -> Tensor:
        points = normalize(embedded[:, : model["head"].shape[1]], dim=1)
        return torch.addmm(model["bias"], points, model["head"].T)

    def stream(self, model: Tensors, embedded: Tensor) -> Tensor:
        """The shared rule, trusting the head less: it knows no new category, and draws them to known ones."""
        gains = torch.full((embedded.shape[1],), STREAM_BELIEF)
        gains[: model["head"].shape[1]] = 1
        counts, sums = model["labelled/counts"].cpu(), model["labelled/sums"].cpu() * gains
        squares = counts * (1 + STREAM_BELIEF**2) / 2  # both halves of an embedding have a fixed length
        return Stream({"counts": counts, "sums": sums, "squares": squares}).answer_all(embedded.cpu() * gains)
