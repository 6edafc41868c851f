"""FINCH (Sarfraz et al., 2019): clusters are the components of the first-neighbour graph."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.clustering.groups import best_columns, blocks, group_means, group_sums, products


def first_neighbours(points: Tensor) -> Tensor:
    offset, found, start = -0.5 * points.square().sum(1), [], 0
    for block in blocks(points, len(points)):
        closeness = products(block, points, offset)
        closeness.diagonal(start).fill_(-torch.inf)
        found.append(best_columns(closeness))
        start += len(block)
    return torch.cat(found)


def farthest_of_class(points: Tensor, labels: Tensor, neighbours: Tensor) -> Tensor:
    """Semi-FINCH: a labelled point links to the farthest point with its label."""
    neighbours = neighbours.clone()
    labelled = (labels >= 0).nonzero().squeeze(1)
    for block in blocks(labelled, len(labelled)) if len(labelled) else ():
        apart = torch.cdist(points[block], points[labelled])
        classmates = (labels[block].unsqueeze(1) == labels[labelled]) & (block.unsqueeze(1) != labelled)
        distance, farthest = apart.masked_fill_(~classmates, -1).max(1)
        neighbours[block] = torch.where(distance >= 0, labelled[farthest], neighbours[block])
    return neighbours


def components(links: Tensor) -> Tensor:
    """Components of a graph with one edge out of each point, numbered from 0.

    Every path ends in a cycle. Doubling the stride reaches it, and names it by its lowest point.
    """
    lowest = torch.arange(len(links), device=links.device)
    for _ in range(len(links).bit_length()):
        lowest, links = torch.minimum(lowest, lowest[links]), links[links]
    return lowest[links].unique(return_inverse=True)[1]


def finch(
    points: Tensor, labels: Tensor | None = None, weights: Tensor | None = None, cosine: bool = True
) -> list[Tensor]:
    """Every level's partition, finest first. The one-cluster level is left out unless it is the only one."""
    weights = points.new_ones(len(points)) if weights is None else weights
    levels: list[Tensor] = []
    groups, means = torch.arange(len(points), device=points.device), points
    while len(means) > 1:
        means = normalize(means, dim=1) if cosine else means
        links = first_neighbours(means)
        if labels is not None and not levels:
            links = farthest_of_class(means, labels, links)
        groups = components(links)[groups]
        count = int(groups.max()) + 1
        if count > 1:
            levels.append(groups)
        sums = group_sums(points * weights.unsqueeze(1), groups, count)
        means = group_means(sums, group_sums(weights, groups, count))
    return levels or [groups]
