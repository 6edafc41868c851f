"""Tally's groups: sums of projected samples, by the columns of a linear score that all clients share."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.clustering.groups import (
    blocks,
    by_columns,
    group_counts,
    group_sums,
    products,
    sent_sums,
    true_cells,
)
from fedcd.methods.base import Clients, Local, Reply, Step, Tensors
from fedcd.methods.tally_space import SPACE, project, row_blocks, standardise, total_of

CLUSTERING_WIDTH = 192
"""Centroids use this many leading columns. Later ones add more noise than signal to a distance."""
FRAGMENT_ROUNDS = 5
FRAGMENT_MARGIN = 0.2
CATEGORY_MARGIN = 0.6
FAINT = 0.4
"""Shares fall with the sixth power across the margin, so its lowest part holds many that weigh nothing."""


def narrowed(points: Tensor) -> Tensor:
    return normalize(points[:, :CLUSTERING_WIDTH], dim=1)


@dataclass
class Points:
    """A client's projected samples, the labelled ones first."""

    rows: Tensor
    columns: Tensor
    """The group of each labelled point."""

    @property
    def labelled(self) -> Tensor:
        return self.rows[: len(self.columns)]

    @property
    def unlabelled(self) -> Tensor:
        return self.rows[len(self.columns) :]

    def blocks(self, width: int) -> Iterator["Points"]:
        """Few enough points at a time for a table of that `width`."""
        start = 0
        for rows in blocks(self.rows, width):
            yield Points(rows, self.columns[start : start + len(rows)])
            start += len(rows)


def points_of(request: Tensors, local: Local) -> Points:
    def compute() -> Points:
        points = torch.cat(
            [project(request, standardise(request, block.samples)) for block in row_blocks(local)]
        )
        order = (local.labels < 0).argsort(stable=True)
        return Points(points[order], request["columns"][local.labels[local.labels >= 0]])

    return local.derived("tally points", [request[name] for name in (*SPACE, "columns")], compute)


@dataclass
class Federation:
    """The clients, asked about their samples as projected into one space."""

    clients: Clients
    space: Tensors

    def sums(self, step: Step, **request: Tensor) -> Tensors:
        return self.clients.ask(step, self.space | request).sums


@dataclass
class Groups:
    """Counts and sums of narrowed points, one row a group."""

    counts: Tensor
    sums: Tensor

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | Tensor) -> "Groups":
        return Groups(self.counts[rows], self.sums[rows])

    def __add__(self, other: "Groups") -> "Groups":
        """Pool two sets of samples. The groups of `self` are the first groups of `other`."""
        shared = len(self)
        pooled = Groups(self.counts + other.counts[:shared], self.sums + other.sums[:shared])
        return pooled.followed_by(other[shared:])

    def followed_by(self, other: "Groups") -> "Groups":
        return Groups(torch.cat([self.counts, other.counts]), torch.cat([self.sums, other.sums]))

    def merged(self, into: Tensor) -> "Groups":
        count = int(into.max()) + 1
        return Groups(group_sums(self.counts, into, count), group_sums(self.sums, into, count))

    def means(self) -> Tensor:
        return self.sums / self.counts.clamp_min(0.5)[:, None]

    def directions(self) -> Tensor:
        return normalize(self.sums, dim=1).float()

    def scatters(self) -> Tensor:
        """Each group's sum of squared distances to its mean, known because points have unit length."""
        return (self.counts - (self.sums * self.means()).sum(1)).clamp_min(0)

    def spread(self) -> float:
        """The mean squared distance of a point from its group's mean, which sets every temperature."""
        freedom = (self.counts - 1).clamp_min(0).sum()
        return max(float(self.scatters().sum() / freedom), 1e-4) if freedom >= 1 else 0.5


def scorer_of(weights: Tensor, margin: float, offsets: Tensor | None = None) -> Tensor:
    """Linear scores in units of `margin`, one row a group. The last column is a constant term."""
    offsets = torch.zeros(len(weights)) if offsets is None else offsets.float()
    return torch.cat([weights, offsets[:, None]], 1) / margin


def centroid_scorer(groups: Groups) -> Tensor:
    return scorer_of(groups.directions(), CATEGORY_MARGIN * groups.spread())


def memberships(points: Tensor, scorer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Share each point among the groups that score nearly as well as its best: (points, groups, shares).

    Hard assignment would let a rounding error move a whole sample, and later rounds would amplify
    that. These shares move continuously, yet leave most of a small client's rows at zero.
    """
    found, start, scorer = [], 0, by_columns(scorer)
    for block in blocks(points, len(scorer)):
        scores = products(normalize(block[:, : scorer.shape[1] - 1], dim=1), scorer[:, :-1], scorer[:, -1])
        floor = scores.amax(1, keepdim=True) - 1
        rows, groups = true_cells(scores >= floor + FAINT)
        shares = (scores[rows, groups] - floor[rows, 0]).pow(6).sub_(FAINT**6).clamp_min_(1e-12)
        found.append((rows + start, groups, shares / group_sums(shares, rows, len(block))[rows]))
        start += len(block)
    rows, groups, shares = map(torch.cat, zip(*found, strict=True))
    return rows, groups, shares


def shared_sums(values: Tensor, members: tuple[Tensor, Tensor, Tensor], count: int) -> Tensors:
    rows, groups, shares = members
    return {
        "counts": group_sums(shares, groups, count),
        "sums": sent_sums(values, groups, count, rows, shares),
    }


def sum_labelled(request: Tensors, local: Local) -> Reply:
    points, count = points_of(request, local), int(request["count"])
    sums = group_sums(narrowed(points.labelled), points.columns, count)
    return Reply(sums={"counts": group_counts(points.columns, count), "sums": sums})


def sum_unlabelled(request: Tensors, local: Local) -> Reply:
    points, scorer = points_of(request, local).unlabelled, request["scorer"]
    parts = blocks(points, len(scorer))
    return total_of(shared_sums(narrowed(part), memberships(part, scorer), len(scorer)) for part in parts)


def tally_labelled(federation: Federation, count: int) -> Groups:
    totals = federation.sums(sum_labelled, count=torch.tensor(count))
    return Groups(totals["counts"].clamp_min(0), totals["sums"])


def tally(federation: Federation, scorer: Tensor) -> Groups:
    """The unlabelled samples, grouped by their best rows of `scorer`."""
    totals = federation.sums(sum_unlabelled, scorer=scorer)
    return Groups(totals["counts"].clamp_min(0), totals["sums"])


def find_fragments(federation: Federation, seeds: Tensor, random: torch.Generator) -> tuple[Groups, Tensor]:
    """Break the unlabelled samples into at most one small group a seed. Also gives their scorer."""
    centres, spread = seeds, float(seeds.var(0, correction=0).sum()) + 1e-2
    for remaining in reversed(range(FRAGMENT_ROUNDS)):
        scorer = scorer_of(centres, FRAGMENT_MARGIN * spread)
        fragments = tally(federation, scorer)
        alive = fragments.counts >= 0.25
        fragments, scorer = fragments[alive], scorer[alive]
        if not len(fragments):
            break
        centres, spread = fragments.directions(), max(fragments.spread(), 1e-2)
        if remaining > 1:
            centres = _refilled(centres, fragments, len(seeds), random)
    return fragments, scorer


def _refilled(centres: Tensor, fragments: Groups, count: int, random: torch.Generator) -> Tensor:
    """Replace seeds that drew no sample by halving the widest fragments, which may span two classes."""
    scatters = fragments.scatters()
    widest = scatters.argsort(descending=True, stable=True)[: count - len(centres)]
    widest = widest[scatters[widest] > 1e-4 * fragments.counts[widest]].sort().values
    # A mix of centres points where the data varies, whatever signs the eigenvectors were given.
    mixes = torch.randn(len(widest), len(centres), generator=random) @ (centres - centres.mean(0))
    radii = (scatters / fragments.counts)[widest].sqrt().float()
    offsets = normalize(mixes, dim=1) * radii[:, None] / 4
    return normalize(torch.cat([centres.index_add(0, widest, offsets), centres[widest] - offsets]), dim=1)


def settle(federation: Federation, anchors: Groups, groups: Groups, rounds: int) -> Groups:
    """Soft k-means from `groups`, with the anchors held in the first ones. The result includes them."""
    for _ in range(rounds):
        groups = anchors + tally(federation, centroid_scorer(groups))
    return groups
