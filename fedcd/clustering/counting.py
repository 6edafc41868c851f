"""Estimates of the number of categories, all from fragments: small clusters that clients can sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from fedcd.clustering.finch import finch
from fedcd.clustering.groups import group_means, group_sums, nearest
from fedcd.clustering.kmeans import anchored_kmeans, kmeans, squared_distances
from fedcd.clustering.matching import matched_total
from fedcd.clustering.ward import cut, ward_merges


@dataclass
class Fragments:
    centres: Tensor
    counts: Tensor
    """Samples in each fragment, labelled ones included."""
    scatter: Tensor
    """Each fragment's sum of squared distances to its centre."""
    labelled: Tensor
    """Fragments x anchored categories: how many labelled samples each has of each."""
    anchors: Tensor
    """The centre of each anchored category."""

    @property
    def fewest(self) -> int:
        return max(1, len(self.anchors))

    def labelled_accuracy(self, groups: Tensor) -> float:
        return matched_total(group_sums(self.labelled, groups, int(groups.max()) + 1))

    def grouped(self, groups: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, size and scatter of each group of fragments."""
        sizes = group_sums(self.counts, groups, count)
        means = group_means(group_sums(self.centres * self.counts.unsqueeze(1), groups, count), sizes)
        between = self.counts * (self.centres - means[groups]).square().sum(1)
        return means, sizes, group_sums(self.scatter + between, groups, count)


def scan_counts(score: Callable[[int], float], low: int, high: int) -> int:
    """Scan a geometric grid, then again around its best. Among equals the largest count wins."""
    score = cache(score)
    for _ in range(2):
        grid = sorted({round(low * (high / low) ** (step / 16)) for step in range(17)})
        best = max(range(len(grid)), key=lambda index: (score(grid[index]), index))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return grid[best]


def by_silhouette(fragments: Fragments, generator: torch.Generator) -> int:
    """The cut of the anchored Ward tree with the best centroid silhouette."""
    anchors, points = fragments.anchors, fragments.centres
    weights = torch.cat([fragments.labelled.sum(0).clamp_min(1), fragments.counts])
    merges = ward_merges(torch.cat([anchors, points]), weights, len(anchors))
    spread = fragments.scatter / fragments.counts

    def silhouette(count: int) -> float:
        groups = cut(merges, count)[len(anchors) :]
        means, sizes, _ = fragments.grouped(groups, count)
        distances = (squared_distances(points, means) + spread.unsqueeze(1)).masked_fill(sizes == 0, 1e9)
        # Each fragment is left out of its own centroid, or the finest cut would always win.
        others = sizes[groups] - fragments.counts
        own = (points - means[groups]).square().sum(1) * (sizes[groups] / others.clamp_min(0.5)) ** 2 + spread
        rival = distances.scatter(1, groups.unsqueeze(1), 1e9).amin(1)
        widths = (rival.sqrt() - own.sqrt()) / torch.maximum(rival, own).sqrt().clamp_min(1e-9)
        return float((fragments.counts * widths)[others > 0.5].sum())

    low = max(2, len(anchors))
    return scan_counts(silhouette, low, max(low, len(points) // 2))


def by_ward(fragments: Fragments, generator: torch.Generator) -> int:
    """CMS's rule: the cut of the plain Ward tree that sorts the labelled samples best."""
    merges = ward_merges(fragments.centres, fragments.counts)
    high = max(fragments.fewest, len(fragments.centres) // 2)
    return scan_counts(lambda count: fragments.labelled_accuracy(cut(merges, count)), fragments.fewest, high)


def by_brent(fragments: Fragments, generator: torch.Generator) -> int:
    """GCD's rule: Brent's search for the k at which plain k-means sorts the labelled samples best."""
    from scipy.optimize import minimize_scalar

    @cache
    def error(count: int) -> float:
        starts = (kmeans(fragments.centres, count, generator, weights=fragments.counts) for _ in range(3))
        return -sum(fragments.labelled_accuracy(start.groups) for start in starts)

    bounds = fragments.fewest, max(fragments.fewest + 1, len(fragments.centres) // 2)
    return int(
        minimize_scalar(lambda k: error(int(k)), bounds=bounds, method="bounded", options={"xatol": 1}).x
    )


def by_finch(fragments: Fragments, generator: torch.Generator) -> int:
    """The level of FINCH that sorts the labelled samples best."""
    levels = finch(fragments.centres, weights=fragments.counts)
    return int(max(levels, key=fragments.labelled_accuracy).max()) + 1


def by_split_merge(fragments: Fragments, generator: torch.Generator) -> int:
    """After GPC: split and merge clusters without labels while that is worth more than a threshold.

    GPC's evidence ratio grows with the sample count. Here the threshold is instead the median cost of
    merging an anchored category with its nearest, halved; anchored categories never merge.
    """
    points, weights, held = fragments.centres, fragments.counts, len(fragments.anchors)
    found = anchored_kmeans(
        points, weights, fragments.anchors, fragments.labelled.sum(0), 2 * held, generator, 3
    )
    groups, count = found.groups, 2 * held
    means, sizes, _ = fragments.grouped(groups, count)
    filled = sizes[:held].nonzero()[:, 0]  # an empty category would merge with any other for nothing
    threshold = merge_costs(means[filled], sizes[filled]).amin(1).median() / 2
    for _ in range(8):
        means, sizes, _ = fragments.grouped(groups, count)
        means = torch.cat([fragments.anchors, means[held:][sizes[held:] > 0]])
        groups = nearest(points, means)
        count = len(means)
        for group in range(count):
            members = (groups == group).nonzero().squeeze(1)
            if group >= held and len(members) > 1:
                halves = kmeans(points[members], 2, generator, weights=weights[members])
                if (
                    merge_costs(halves.centres, group_sums(weights[members], halves.groups, 2))[0, 1]
                    > threshold
                ):
                    groups[members[halves.groups == 1]] = count
                    count += 1
        means, sizes, _ = fragments.grouped(groups, count)
        merges = ward_merges(means, sizes, held)
        count -= int((merges.costs < threshold).sum())
        groups = cut(merges, count)[groups]
    return count


def merge_costs(means: Tensor, sizes: Tensor) -> Tensor:
    inverse = sizes.clamp_min(1e-9).reciprocal()
    return (squared_distances(means, means) / (inverse + inverse.unsqueeze(1))).fill_diagonal_(math.inf)


ESTIMATORS = {
    "silhouette": by_silhouette,
    "ward": by_ward,
    "brent": by_brent,
    "finch": by_finch,
    "split_merge": by_split_merge,
}


def estimate_count(fragments: Fragments, estimator: str, generator: torch.Generator) -> int:
    """All but the silhouette lean on labels, so it stands in when fewer than two classes have any."""
    if len(fragments.centres) < 2:
        return fragments.fewest
    if (fragments.labelled.sum(0) > 0).sum() < 2:
        estimator = "silhouette"
    return max(fragments.fewest, ESTIMATORS[estimator](fragments, generator))
