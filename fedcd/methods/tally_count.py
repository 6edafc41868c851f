"""Tally's tests of what is new and how many categories it makes, mostly by leave-one-out silhouettes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.clustering.groups import best_columns, blocks, group_sums, nearest, products
from fedcd.methods.base import Local, Reply, Tensors
from fedcd.methods.tally_groups import Federation, Groups, Points, memberships, narrowed, points_of
from fedcd.methods.tally_space import total_of

CUTS_PER_EXCHANGE = 12
SLACK = 0.1
SURE = 0.9
"""A group is distinct if its mean silhouette exceeds SURE / sqrt(size) - SLACK."""


def silhouettes(points: Tensor, members: tuple[Tensor, Tensor, Tensor], sums: Tensor, rivals: int) -> Tensor:
    """For each of the `memberships`, how much nearer the point is to that group than to the first `rivals`.

    Its share of the group's sum is taken out first, or small groups would always look tight.
    """
    rows, own, shares = members
    cosines, lengths = products(points, normalize(sums, dim=1)), sums.norm(dim=1)[own]
    product = cosines[rows, own] * lengths
    rest = lengths.square() - 2 * shares * product + shares.square()
    near = (1 - (product - shares) / rest.clamp_min(1e-6).sqrt()).clamp_min(1e-5)

    others = cosines[:, :rivals]
    closest, first = best_columns(others), others.amax(1)
    second = others.scatter_(1, closest[:, None], -1).amax(1)
    far = (1 - torch.where(closest[rows] == own, second[rows], first[rows])).clamp_min(1e-5)
    company = (2 * rest).clamp(0, 1)  # a point that is alone in its group scores 0
    return (far - near) / torch.maximum(far, near) * company


def whole_members(groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return (
        torch.arange(len(groups), device=groups.device),
        groups,
        torch.ones_like(groups, dtype=torch.float32),
    )


def sum_silhouettes(request: Tensors, local: Local) -> Reply:
    width = max(len(request["scorer"]), int(request["sizes"].max()))
    return total_of(silhouette_sums(request, block) for block in points_of(request, local).blocks(width))


def silhouette_sums(request: Tensors, points: Points) -> Tensors:
    cuts, scorer = request["cuts"], request["scorer"]
    rows, groups, shares = memberships(points.unlabelled, scorer)
    free = rows + len(points.columns), groups + cuts.shape[1] - len(scorer), shares
    rows, leaves, shares = map(torch.cat, zip(whole_members(points.columns), free, strict=True))
    narrow, totals = narrowed(points.rows), []
    for cut, sums in zip(cuts, request["sums"].split(request["sizes"].tolist()), strict=True):
        # Shares of one sample in leaves that this cut joins are one share of the joined group.
        pairs, pair = (rows * len(sums) + cut[leaves]).unique(return_inverse=True)
        share = group_sums(shares, pair, len(pairs))
        scores = silhouettes(narrow, (pairs // len(sums), pairs % len(sums), share), sums, len(sums))
        totals.append((scores * share).sum(dtype=torch.float64))
    return {"silhouettes": torch.stack(totals), "count": shares.sum()[None]}


def score_cuts(federation: Federation, leaves: Groups, scorer: Tensor, cuts: list[Tensor]) -> Tensor:
    """The mean silhouette of each cut. The anchors are the first leaves, and `scorer` has the last."""
    sums = [leaves.merged(cut).sums.float() for cut in cuts]
    sizes = torch.tensor([len(rows) for rows in sums])
    totals = federation.sums(
        sum_silhouettes, scorer=scorer, cuts=torch.stack(cuts), sums=torch.cat(sums), sizes=sizes
    )
    return totals["silhouettes"] / totals["count"].clamp_min(1)


def sum_distinctness(request: Tensors, local: Local) -> Reply:
    def sums(points: Tensor) -> Tensors:
        _, groups, shares = members = memberships(points, request["scorer"])
        scores = silhouettes(narrowed(points), members, request["sums"], int(request["known"]))
        return {"silhouettes": group_sums(scores * shares, groups, len(request["sums"]))}

    return total_of(map(sums, blocks(points_of(request, local).unlabelled, len(request["sums"]))))


def distinctness(federation: Federation, groups: Groups, scorer: Tensor, known: int) -> Tensor:
    """How surely each new group stands apart from the `known` ones; above 1 is sure enough.

    Outliers of known classes gather into small groups that are no nearer to each other than to their
    classes. A large group may overlap a known class and still be real, so the bar falls with size.
    """
    request = {"scorer": scorer, "sums": groups.sums.float(), "known": torch.tensor(known)}
    totals, counts = federation.sums(sum_distinctness, **request)["silhouettes"], groups.counts
    return ((totals + SLACK * counts) / counts.clamp_min(1).sqrt())[known:] / SURE


def misfits(anchors: Groups, found: Groups) -> int:
    """How many anchors differ from the unlabelled samples `found` for them, clearly and beyond chance."""
    own = anchors.scatters() / (anchors.counts - 1).clamp_min(1)
    shifts = (anchors.means() - found.means()).square().sum(1) / own.clamp_min((anchors + found).spread())
    chance = 1 / anchors.counts + 1 / found.counts.clamp_min(1e-6)
    return int((shifts > (10 * chance).clamp_min(0.25)).sum())


def chance_silhouette(cloud: Tensor, count: int) -> float:
    """What k-means scores on a `cloud` that has no groups, since one group has no silhouette."""
    sums = cloud[:count]
    for _ in range(20):
        own = nearest(cloud, normalize(sums, dim=1))
        sums = group_sums(cloud, own, len(sums))
    return float(silhouettes(cloud, whole_members(own), sums, len(sums)).mean())


def best_count(
    score: Callable[[list[int]], Tensor], span: range, passes: int, cost: float = 0, tolerance: float = 0
) -> tuple[int, dict[int, float]]:
    """Search `span` on a grid that is finest at its low end, and then around the best so far.

    Among the counts that score within `tolerance` of the highest, the best is that with the highest
    score less `cost` times its log. Returns it with the scores that were seen.
    """
    scores: dict[int, float] = {}
    best, least, most = span[0], span[0], span[-1]
    for _ in range(passes):
        grid = (torch.linspace(least**0.25, most**0.25, CUTS_PER_EXCHANGE, dtype=torch.float64) ** 4).round()
        spaced = range(least, most + 1) if most - least < CUTS_PER_EXCHANGE else grid.long().tolist()
        counts = sorted(set(spaced) - set(scores))
        if not counts:
            break
        scores |= zip(counts, score(counts).tolist(), strict=True)
        close = [count for count in sorted(scores) if scores[count] >= max(scores.values()) - tolerance]
        best = max(close, key=lambda count: scores[count] - cost * math.log(max(count, 1)))
        least = max((count for count in scores if count < best), default=best)
        most = min((count for count in scores if count > best), default=best)
    return best, scores
