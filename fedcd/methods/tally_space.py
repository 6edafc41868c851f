"""Where Tally measures distances.

Features are first put in *standard* units, which are fixed when a run starts, so that sums from
different stages can be added. Each stage then fits a *projection* from those units to the sphere.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, wraps

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedcd.clustering.groups import added, group_counts, group_means, group_sums, products
from fedcd.errors import InputError
from fedcd.methods.base import Clients, Local, Reply, Samples, Stage, Step, Tensors

UNITS = ("origins", "scales")
SPACE = (*UNITS, "mean", "projection", "lift")
SHRINKAGE = 0.2
BLOCK_ROWS = 16_384
DOMAIN_PRIOR = 10
"""A domain's origin is drawn to the overall mean with the weight of this many samples."""


def pick(tensors: Tensors, names: tuple[str, ...]) -> Tensors:
    return {name: tensors[name] for name in names}


def _origin_rows(samples: Samples, rows: int) -> Tensor:
    """Row 0 of the origins serves samples of no known domain, and row d + 1 serves domain d."""
    if samples.domains is None:
        return torch.zeros(len(samples), dtype=torch.long, device=samples.features.device)
    wanted = samples.domains.to(samples.features.device).long() + 1
    return torch.where((wanted > 0) & (wanted < rows), wanted, 0)


def _deviations(origins: Tensor, samples: Samples) -> Tensor:
    if len(origins) == 1:
        return samples.features - origins
    return samples.features - origins[_origin_rows(samples, len(origins))]


def standardise(units: Tensors, samples: Samples) -> Tensor:
    """Centred, scaled features, clipped to the unit ball so that no sample can dominate a sum."""
    scaled = _deviations(units["origins"], samples).div_(units["scales"])
    return scaled.div_(scaled.norm(dim=1, keepdim=True).clamp_min(1))


def project(space: Tensors, standard: Tensor) -> Tensor:
    """Unit vectors whose leading columns matter most. The first column is constant before scaling."""
    whitened = products(standard - space["mean"], space["projection"].T)
    return normalize(torch.cat([space["lift"].expand(len(standard), 1), whitened], 1), dim=1)


def row_blocks(local: Local) -> Iterator[Local]:
    """The client's samples a block at a time, so that temporaries stay small. There is always one block."""
    features, domains = local.samples.features, local.samples.domains
    for start in range(0, max(len(features), 1), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        samples = Samples(features[rows], None if domains is None else domains[rows])
        yield replace(local, samples=samples, labels=local.labels[rows], scratch={})


def total_of(parts: Iterator[Tensors]) -> Reply:
    totals = next(parts)
    for part in parts:
        totals = {name: added(total, part[name]) for name, total in totals.items()}
    return Reply(sums=totals)


def by_blocks(step: Step) -> Step:
    @wraps(step)
    def added_up(request: Tensors, local: Local) -> Reply:
        return total_of(step(request, block).sums for block in row_blocks(local))

    return added_up


@by_blocks
def sum_features(request: Tensors, local: Local) -> Reply:
    rows = local.stage.domains + 1 if local.stage.domains > 1 else 1
    origin = _origin_rows(local.samples, rows)
    sums = group_sums(local.samples.features.double(), origin, rows)
    return Reply(sums={"counts": group_counts(origin, rows), "sums": sums})


@by_blocks
def sum_powers(request: Tensors, local: Local) -> Reply:
    squares = _deviations(request["origins"], local.samples).double().square_()
    return Reply(sums={"second": squares.sum(0), "fourth": squares.square_().sum(0)})


def fit_units(state: Tensors, stage: Stage, clients: Clients) -> Tensors:
    """Fix an origin for each domain and a scale for each column, keeping those already fixed."""
    if "scales" in state and stage.domains == 1:
        return pick(state, (*UNITS, "placed"))
    totals = clients.ask(sum_features, {}).sums
    counts, sums = totals["counts"].clamp_min(0), totals["sums"]
    if "scales" not in state and counts.sum() < 0.5:
        raise InputError("Tally needs at least one sample in its first stage")
    if not sums.isfinite().all():
        raise InputError("the features contain NaN or infinite values")

    overall = state["origins"][0] if "origins" in state else sums.sum(0) / counts.sum()
    origins = group_means(sums + DOMAIN_PRIOR * overall, counts + DOMAIN_PRIOR).float()
    origins[0] = overall
    placed = counts >= 0.5
    if "scales" in state:
        kept = state["placed"][: len(placed)].nonzero()[:, 0]
        origins[kept], placed[kept] = state["origins"][kept], True
        origins[0] = overall
        return {"origins": origins, "scales": state["scales"], "placed": placed}

    # Unlike the standard deviation, this ratio does not blow up a column that is nearly always zero.
    powers = clients.ask(sum_powers, {"origins": origins}).sums
    scales = (powers["fourth"].clamp_min(0) / powers["second"].clamp_min(1e-100)).sqrt()
    varies = (powers["second"] > 0) & (scales > 1e-6 * overall.abs())
    scales[~varies] = scales[varies].median() if varies.any() else 1.0
    return {"origins": origins, "scales": (scales * (stage.dimension**0.5 + 2)).float(), "placed": placed}


@dataclass
class Moments:
    """Sums in standard units over samples that each belong to one group."""

    counts: Tensor
    sums: Tensor
    second: Tensor

    def __add__(self, other: "Moments") -> "Moments":
        """Pool two sets of samples. The groups of `self` are the first groups of `other`."""
        counts, sums = other.counts.clone(), other.sums.clone()
        counts[: len(self.counts)] += self.counts
        sums[: len(self.sums)] += self.sums
        return Moments(counts, sums, self.second + other.second)

    def freedom(self) -> float:
        """The degrees of freedom of `scatter`."""
        return float((self.counts - 1).clamp_min(0).sum())

    def followed_by(self, other: "Moments") -> "Moments":
        """Pool two sets of samples that have no group in common."""
        return Moments(
            torch.cat([self.counts, other.counts]),
            torch.cat([self.sums, other.sums]),
            self.second + other.second,
        )

    def scatter(self) -> Tensor:
        """The sum of outer products of each sample's deviation from its group's mean."""
        return self.second - self.sums.T @ (self.sums / self.counts.clamp_min(1)[:, None])


def _packed_second_moment(rows: Tensor) -> Tensor:
    width = rows.shape[1]
    return products(rows.T.contiguous(), rows.T).flatten().index_select(0, _triangle(width, rows.device))


@cache
def _triangle(width: int, device: torch.device) -> Tensor:
    rows, columns = torch.triu_indices(width, width, device=device)
    return rows * width + columns


def _unpacked(packed: Tensor, width: int) -> Tensor:
    upper = packed.new_zeros(width * width).index_copy_(0, _triangle(width, packed.device), packed)
    return upper.view(width, width) + upper.view(width, width).triu(1).T


@by_blocks
def sum_moments(request: Tensors, local: Local) -> Reply:
    standard, labelled = standardise(request, local.samples), local.labels >= 0
    groups = local.stage.anchored + 1
    group = torch.where(labelled, local.labels, groups - 1)
    second = [_packed_second_moment(standard[labelled]), _packed_second_moment(standard[~labelled])]
    return Reply(
        sums={
            "counts": group_counts(group, groups),
            "sums": group_sums(standard, group, groups),
            "second": torch.stack(second),
        }
    )


def measure(units: Tensors, stage: Stage, clients: Clients) -> tuple[Moments, Moments]:
    """The moments of the labelled samples by class, and of the unlabelled ones as one group."""
    totals = clients.ask(sum_moments, pick(units, UNITS)).sums
    if not totals["sums"].isfinite().all():
        raise InputError("the features contain NaN or infinite values")
    counts, sums = totals["counts"].clamp_min(0), totals["sums"]
    labelled, unlabelled = (_unpacked(packed, stage.dimension) for packed in totals["second"])
    return Moments(counts[:-1], sums[:-1], labelled), Moments(counts[-1:], sums[-1:], unlabelled)


def square_root(matrix: Tensor, power: float = 0.5, floor: float = 0.0) -> Tensor:
    """The symmetric root, which unlike the eigenvectors hardly moves when `matrix` is rounded."""
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp_min(floor).pow(power)) @ vectors.T


def fit_projection(
    classes: Moments, everything: Moments, width: int, shrinkage: float = SHRINKAGE
) -> Tensors:
    """Whiten what varies within classes, and keep the directions in which all samples then vary most.

    `shares` is the part of a projected sample's squared length to expect in each column.
    """
    dimension = len(classes.second)
    count = everything.counts.sum().clamp_min(1)
    mean = everything.sums.sum(0) / count
    total = everything.second / count - mean.outer(mean)
    overall = max(float(total.trace()), 1e-12) / dimension

    freedom = classes.freedom()
    within = classes.scatter() / max(freedom, 1)
    level = max(float(within.trace()) / dimension, 1e-4 * overall) if freedom >= 1 else overall
    shrinkage = max(shrinkage, dimension / (dimension + 4 * freedom))
    shrunk = (1 - shrinkage) * within + shrinkage * level * torch.eye(dimension)
    whitening = square_root(shrunk, -0.5, floor=shrinkage * level)

    variances, directions = torch.linalg.eigh(whitening @ total @ whitening)
    variances, directions = variances.flip(0)[:width].clamp_min(1e-9), directions.flip(1)[:, :width]

    # Normalising discards the radius: noise in many dimensions, half the information in two. A constant
    # coordinate keeps it, and grows as the effective number of dimensions falls.
    effective = variances.sum().square() / variances.square().sum()
    lift = 4 / effective * variances.sum().sqrt()
    squares = torch.cat([lift.square()[None], variances])
    return {
        "mean": mean.float(),
        "projection": (whitening @ directions).float().contiguous(),
        "lift": lift.float()[None],
        "shares": squares / squares.sum(),
    }
