"""On-the-fly discovery for any embedding: each sample is answered at once, from the earlier ones alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedcd.clustering.groups import group_means, group_sums
from fedcd.methods.base import Samples, Stage, Tensors
from fedcd.methods.kmeans import KMeans
from fedcd.methods.model import Model
from fedcd.methods.prefixes import under, within
from fedcd.methods.profiles import pooled_scatter
from fedcd.plugins import build_method

FLATTENING, LEAST_GAIN, LEAST_FIT = 0.7, 0.5, 0.55
SIZE_BONUS, ESTABLISHED = 0.03, 30
"""A category gains this much per log of its size, up to that size, so that duplicates starve."""
MOST_NEW = 4096


class Stream:
    """A category is the sum of its samples' directions. Only the labelled classes' moments are given.

    A sample's *fit* to a category is their cosine, over what a true member would reach with a category
    of that size. It joins the best one if the fit is high enough, and otherwise opens its own.
    """

    def __init__(self, labelled: Tensors) -> None:
        counts = labelled["counts"].clamp_min(1).numpy()
        means = labelled["sums"].numpy() / counts[:, None]
        self.count = known = len(means)
        self.centre = (means.sum(0) / max(known, 2)).astype(np.float32)
        _, spreads, directions = np.linalg.svd(means - self.centre, full_matrices=False)
        # One label a class shows no scatter, so it is taken to be half of what separates those samples.
        scatter = pooled_scatter(labelled) or max(float(np.square(spreads).sum()) / known / 2, 1e-12)

        # An embedding fitted to the known classes exaggerates what separates them, and would draw
        # new classes into the nearest known one. These directions are damped.
        self.directions = directions.astype(np.float32)
        gains = np.maximum((1 + FLATTENING * spreads**2 / scatter) ** -0.5, LEAST_GAIN)
        self.damping = (1 - gains).astype(np.float32)
        scatter *= 1 - (1 - gains**2).sum() / means.shape[1]
        means = self.flattened(means)
        lengths = np.square(means).sum(1)
        between = max(float((lengths - scatter / counts).mean()), lengths.mean() / 4, 1e-12)
        self.likeness = between / (between + scatter)  # the cosine between two samples of one class
        self.least_fit = min(max(LEAST_FIT, 0.1 + self.likeness), 0.8)  # tight classes can ask for more

        self.sums = np.zeros((known + MOST_NEW, means.shape[1]), np.float32)
        self.sizes, self.scales, self.bonuses = np.zeros((3, len(self.sums)), np.float32)
        for category, (mean, size) in enumerate(zip(means, counts, strict=True)):
            self.add(category, mean * size / (between + scatter) ** 0.5, size)

    def flattened(self, embedded: np.ndarray) -> np.ndarray:
        centred = embedded - self.centre
        return centred - (centred @ self.directions.T * self.damping) @ self.directions

    def add(self, category: int, total: np.ndarray, samples: float) -> None:
        self.sums[category] += total
        self.sizes[category] += samples
        size, likeness = self.sizes[category], self.likeness
        expected = likeness * (size / (1 + (size - 1) * likeness)) ** 0.5
        self.scales[category] = 1 / max(expected * np.linalg.norm(self.sums[category]), 1e-12)
        self.bonuses[category] = SIZE_BONUS * np.log(min(size, ESTABLISHED))

    def answer(self, embedded: np.ndarray) -> int:
        point, count = self.flattened(embedded), self.count
        point /= max(np.linalg.norm(point), 1e-12)
        fits = self.sums[:count] @ point * self.scales[:count]
        category = int((fits + self.bonuses[:count]).argmax())
        if fits[category] < self.least_fit and count < len(self.sums):
            category, self.count = count, count + 1
        self.add(category, point, 1)
        return category

    def answer_all(self, embedded: Tensor) -> Tensor:
        return torch.tensor([self.answer(row) for row in embedded.cpu().numpy()], dtype=torch.int64)


def answer_stream(model: Model, embedded: Tensor) -> Tensor:
    own = model.method.stream(model.tensors, embedded)
    if own is not None:
        return own.cpu()
    stream = Stream({name: tensor.cpu() for name, tensor in within("labelled", model.tensors).items()})
    return stream.answer_all(embedded)


class Streamed(KMeans):
    """What a stream leaves for `predict`: another method's embedding, and the mean of every category."""

    name: str
    options: dict[str, Any]

    @property
    def reach(self) -> int:
        return build_method(self.name, self.options).reach

    def embed(self, model: Tensors, samples: Samples, stage: Stage) -> Tensor:
        return build_method(self.name, self.options).embed(within("model", model), samples, stage)


def streamed_tensors(model: Model, embedded: Tensor, answers: Tensor) -> Tensors:
    labelled = {name: tensor.cpu().float() for name, tensor in within("labelled", model.tensors).items()}
    groups = torch.cat([torch.arange(len(labelled["counts"])), answers])
    sums, counts = (
        group_sums(torch.cat(parts), groups, int(groups.max()) + 1)
        for parts in ([labelled["sums"], embedded.cpu()], [labelled["counts"], torch.ones(len(answers))])
    )
    return under("model", model.tensors) | {"centres": group_means(sums, counts)}
