"""Clusterings whose sizes are prescribed: softly by Sinkhorn's scaling, or by a cap."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.clustering.groups import group_counts, group_means, group_sums
from fedcd.clustering.kmeans import lloyd, plus_plus, squared_distances


def sinkhorn(scores: Tensor, shares: Tensor, iterations: int = 3, ignored: Tensor | None = None) -> Tensor:
    """Soft assignments of rows to columns, whose column totals approach the proportions `shares`.

    Rows that are `ignored` do not count towards those totals.
    """
    logs, wanted = scores.detach(), shares.clamp_min(1e-12).log()
    for _ in range(iterations):
        logs = logs if ignored is None else logs.masked_fill(ignored.unsqueeze(1), -1e4)
        logs = (logs.log_softmax(-2) + wanted).log_softmax(-1)
    return logs.exp()


def equal_centroids(unit: Tensor, count: int, generator: torch.Generator, iterations: int = 5) -> Tensor:
    """`count` unit centroids that each stand for an equal share of the points."""
    centres = plus_plus(unit, unit.new_ones(len(unit)), unit[:0], count, generator)
    for _ in range(iterations):
        centres = normalize(sinkhorn(unit @ centres.T / 0.02, unit.new_ones(count)).T @ unit, dim=1)
    return centres


def capped_groups(distances: Tensor, room: Tensor) -> Tensor:
    """Each point's nearest group with room. A full group keeps its closest points and passes on the rest.

    There must be room for all the points.
    """
    groups = distances.new_full((len(distances),), -1, dtype=torch.long)
    while len(waiting := (groups < 0).nonzero().squeeze(1)):
        gaps, wanted = distances[waiting].masked_fill(room <= 0, torch.inf).min(1)
        order = gaps.argsort(stable=True)
        wanted, by_group = wanted[order].sort(stable=True)
        place = torch.arange(len(wanted), device=wanted.device) - torch.searchsorted(wanted, wanted)
        admitted = place < room[wanted]
        groups[waiting[order[by_group][admitted]]] = wanted[admitted]
        room = room - group_counts(wanted[admitted], len(room))
    return groups


def balanced_kmeans(
    points: Tensor, labels: Tensor, count: int, generator: torch.Generator, iterations: int = 10
) -> Tensor:
    """SelEx's clustering: rounds under a size cap with the classes' centres fixed, then ordinary ones.

    `labels` are -1, or number the classes from 0 without gaps.
    """
    held, classes = labels >= 0, int(labels.max()) + 1
    free, ones = points[~held], points.new_ones(int((~held).sum()))
    sums, counts = group_sums(points[held], labels[held], count), group_counts(labels[held], count)
    centres = plus_plus(free, ones, group_means(sums, counts)[:classes], count, generator)
    room = (math.ceil(len(points) / count) - counts).clamp_min(0)
    for _ in range(iterations):
        groups = capped_groups(squared_distances(free, centres), room)
        sizes = group_counts(groups, count)
        means = torch.where(sizes[:, None] > 0, group_means(group_sums(free, groups, count), sizes), centres)
        if torch.equal(means[classes:], centres[classes:]):
            break
        centres[classes:] = means[classes:]
    return labels.masked_scatter(~held, lloyd(free, ones, centres, sums, counts, iterations).groups)
