"""Ward's agglomeration of weighted points, in memory linear in their number.

Merging two groups never brings them closer to a third, so every pair of mutual nearest neighbours
can be merged at once, and only the groups that pointed at a merged one need a new search.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fedcd.clustering.groups import best_columns, group_sums, products

TABLE_ENTRIES = 1 << 21


class Merges(NamedTuple):
    """Merges in order of rising cost, on the CPU. A group is named by its lowest point."""

    kept: Tensor
    absorbed: Tensor
    costs: Tensor
    """How much each merge adds to the sum of squared distances."""
    points: int


def ward_merges(centres: Tensor, counts: Tensor, anchored: int = 0) -> Merges:
    """Merge until one group is left, or `anchored` groups: those first points are never joined."""
    points, device = len(centres), centres.device
    names = torch.arange(points, device=device)
    counts = counts.to(centres.dtype).clamp_min(1e-6)
    centres = centres - centres.mean(0)  # distances come from dot products, which an offset would swamp

    twins = _first_twins(centres, anchored)
    alive = twins == names
    found = [(twins[~alive], names[~alive], centres.new_zeros(int((~alive).sum())))]
    names, centres, counts = names[alive], centres[alive], group_sums(counts, twins, points)[alive]

    partner, cost, height = torch.zeros_like(names), torch.zeros_like(counts), torch.zeros_like(counts)
    stale = torch.ones_like(names, dtype=torch.bool)
    while len(names) > max(anchored, 1):
        rows = torch.arange(len(names), device=device)
        cost[stale], partner[stale] = _cheapest_partners(centres, counts, rows[stale], anchored)
        first = rows[(partner[partner] == rows) & (rows < partner)]
        if not len(first):  # rounding can make near-ties point round in a circle
            first = cost.argmin()[None]
        kept, absorbed = torch.minimum(first, partner[first]), torch.maximum(first, partner[first])

        # Rounding must not sort a merge before the merges that made its two groups.
        height[kept] = torch.maximum(cost[first], torch.maximum(height[kept], height[absorbed]))
        found.append((names[kept], names[absorbed], height[kept]))
        counts[kept] += counts[absorbed]
        centres[kept] = centres[kept].lerp(centres[absorbed], (counts[absorbed] / counts[kept])[:, None])

        changed, alive = torch.zeros_like(stale), torch.ones_like(stale)
        changed[kept] = changed[absorbed] = True
        alive[absorbed] = False
        stale = (changed | changed[partner])[alive]
        partner = (alive.cumsum(0) - 1)[partner[alive]]
        names, centres, counts, cost, height = (
            part[alive] for part in (names, centres, counts, cost, height)
        )

    kept, absorbed, costs = (torch.cat(column).cpu() for column in zip(*found, strict=True))
    order = costs.argsort(stable=True)
    return Merges(kept[order], absorbed[order], costs[order], points)


def cut(merges: Merges, clusters: int) -> Tensor:
    """Each point's group when `clusters` are left, or as near to that as the merges allow.

    Groups are numbered in the order of their lowest points, so anchored points keep their ids.
    """
    done = max(merges.points - clusters, 0)
    parent = torch.arange(merges.points)
    parent[merges.absorbed[:done]] = merges.kept[:done]
    while not torch.equal(above := parent[parent], parent):
        parent = above
    return parent.unique(return_inverse=True)[1]


def _first_twins(centres: Tensor, anchored: int) -> Tensor:
    """The lowest point equal to each. Left in, copies would all choose one partner and merge singly."""
    names = torch.arange(len(centres), device=centres.device)
    if not len(centres):
        return names
    kinds = centres.unique(dim=0, return_inverse=True)[1]
    twins = names.scatter_reduce(0, kinds, names, "amin", include_self=False)[kinds]
    return torch.where(names < anchored, names, twins)


def _cheapest_partners(centres: Tensor, counts: Tensor, rows: Tensor, anchored: int) -> tuple[Tensor, Tensor]:
    """The cost and the other side of the cheapest merge open to each of `rows`."""
    squares, inverse = centres.square().sum(1), counts.reciprocal()
    costs, partners = [], []
    for block in rows.split(max(256, TABLE_ENTRIES // len(centres))):
        table = products(-2 * centres[block], centres, squares).add_(squares[block, None])
        gains, places = (
            table.div_(-inverse[block, None] - inverse),
            torch.arange(len(block), device=block.device),
        )
        gains[places, block] = -torch.inf
        gains[block < anchored, :anchored] = -torch.inf
        partner = best_columns(gains)
        costs.append(gains[places, partner].neg().clamp_min(0))
        partners.append(partner)
    return torch.cat(costs), torch.cat(partners)
