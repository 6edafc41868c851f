"""A finished stage's model: any method's, behind the same two calls."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedcd.clustering.groups import best_columns, blocks
from fedcd.methods.base import Method, Samples, Stage, Tensors

CPU = torch.device("cpu")


class Assignment(NamedTuple):
    categories: Tensor
    confidence: Tensor
    total: int
    """How many categories the model has."""


@dataclass
class Model:
    method: Method
    tensors: Tensors
    stage: Stage
    device: torch.device = CPU
    """Where `tensors` are."""

    @torch.no_grad()
    def embed(self, samples: Samples) -> Tensor:
        return self.method.embed(self.tensors, samples, self.stage)

    @torch.no_grad()
    def classify(self, embedded: Tensor, temperature: float = 1) -> Assignment:
        categories, confidences = [], []
        for block in blocks(embedded, 1024):
            logits = self.method.logits(self.tensors, block)
            categories.append(best_columns(logits))
            confidences.append((logits / temperature).softmax(1).amax(1))
        return Assignment(torch.cat(categories), torch.cat(confidences), logits.shape[1])

    def assign(self, samples: Samples, rows: np.ndarray | None = None) -> Assignment:
        parts = [self.classify(self.embed(block)) for block in samples.blocks(self.device, rows)]
        categories, confidence, counts = zip(*parts, strict=True)
        return Assignment(torch.cat(categories), torch.cat(confidence), counts[0])
