"""Tally's classifier: a linear head, trained by full-batch L-BFGS on the clients' summed gradients.

A labelled sample costs its cross-entropy. An unlabelled one costs the cross-entropy of a sharpened
copy of its own prediction, in which each known class is discounted by the share of it that has
labels. A penalty on the categories' sizes completes the objective.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedcd.clustering.groups import by_columns, products
from fedcd.clustering.quasi_newton import minimise
from fedcd.methods.base import Local, Reply, Tensors
from fedcd.methods.tally_groups import Federation, Groups, Points, points_of
from fedcd.methods.tally_space import total_of

INVERSE_TEMPERATURE = 11.0
SIZE_WEIGHT = 5.0


@dataclass
class Replay:
    """Stand-ins for the samples of earlier stages. They exist on the server only."""

    points: Tensor
    targets: Tensor
    """A distribution over the first groups for each point, times the samples that it stands for."""

    def loss(self, head: Tensor) -> float:
        logs = products(self.points, head.float()).log_softmax(1)
        return -float((logs[:, : self.targets.shape[1]] * self.targets).sum(dtype=torch.float64))

    def gradient(self, head: Tensor) -> Tensor:
        errors = products(self.points, head.float()).softmax(1) * self.targets.sum(1, keepdim=True)
        errors[:, : self.targets.shape[1]] -= self.targets
        return (errors.T @ self.points).double()


@dataclass
class SizePrior:
    """What to expect of each group's unlabelled samples."""

    sizes: Tensor
    firmness: Tensor
    offsets: Tensor
    """The log of the chance that a member of the group has no label."""


def _robust_variance(values: Tensor) -> Tensor:
    """The spread of the bulk of `values`, widened where they are too few to show it."""
    return (1.48 * (values - values.quantile(0.5)).abs().quantile(0.5)).square() + 0.25 / len(values)


def learn_sizes(anchors: Groups, groups: Groups, fresh: Tensor, whole: bool) -> SizePrior:
    """Learn from the present sizes how regular they are, so that balance is never assumed.

    Classes labelled in this stage (`fresh`) should have unlabelled samples in proportion to their
    labels. New groups should be alike in size, if they are `whole` categories and not parts.
    """
    known = len(anchors)
    found = groups.counts.clone()
    found[:known] -= anchors.counts
    found = found.clamp_min(0) + 1
    sizes, variances, offsets = found.clone(), torch.full_like(found, torch.inf), torch.zeros_like(found)
    ratios = (found[:known] / (anchors.counts + 1)).log()
    for members, regular in ((fresh.nonzero()[:, 0], True), ((~fresh).nonzero()[:, 0], False)):
        if len(members):
            ratio = ratios[members].quantile(0.5)
            offsets[members] = torch.nn.functional.logsigmoid(ratio)
            if regular:
                sizes[members] = (anchors.counts[members] + 1) * ratio.exp()
                variances[members] = _robust_variance(ratios[members])
    if whole and len(groups) > known:
        peers = torch.cat([groups.counts[:known][fresh] + 1, found[known:]]).log()
        sizes[known:], variances[known:] = found[known:].quantile(0.5), _robust_variance(peers)
    return SizePrior(sizes, SIZE_WEIGHT / (1 + sizes * variances), offsets)


def _softmax(logits: Tensor) -> Tensor:
    return logits.softmax(1).clamp_min_(1e-13)  # smaller values would slow products as denormals


def _normaliser(logits: Tensor, probabilities: Tensor) -> Tensor:
    """`logits.logsumexp(1)`, without exponentiating again."""
    return logits.amax(1) - probabilities.amax(1).log()


def sum_losses(request: Tensors, local: Local) -> Reply:
    head, softness = by_columns(request["head"]), float(request["softness"])

    def sums(block: Points) -> Tensors:
        logits, held = products(block.rows, head), len(block.columns)
        sharpened = (logits[held:] + request["offsets"]).div_(softness)
        beliefs = sharpened.softmax(1)
        targets = logits.gather(1, block.columns[:, None])[:, 0], softness * _normaliser(sharpened, beliefs)
        losses = _normaliser(logits, logits.softmax(1)) - torch.cat(targets)
        return {"loss": losses.sum(0, keepdim=True, dtype=torch.float64), "sizes": beliefs.sum(0).double()}

    return total_of(map(sums, points_of(request, local).blocks(8 * len(head))))


def sum_gradients(request: Tensors, local: Local) -> Reply:
    head, softness = by_columns(request["head"]), float(request["softness"])
    prices = request["prices"] / softness

    def sums(block: Points) -> Tensors:
        logits, held = products(block.rows, head), len(block.columns)
        errors = _softmax(logits)
        errors[torch.arange(held, device=errors.device), block.columns] -= 1
        beliefs = _softmax(logits[held:].add_(request["offsets"]).div_(softness))
        errors[held:].addcmul_(beliefs, prices - (1 + beliefs @ prices)[:, None])
        return {"gradient": products(errors.T.contiguous(), block.rows.T)}

    return total_of(map(sums, points_of(request, local).blocks(8 * len(head))))


def centroid_head(groups: Groups, width: int) -> Tensor:
    """The head that picks the nearest centroid."""
    head = groups.directions().double() * INVERSE_TEMPERATURE / groups.spread()
    return pad(head - head.mean(0), (0, width - head.shape[1]))


def train_head(
    federation: Federation,
    groups: Groups,
    prior: SizePrior,
    replay: Replay,
    shares: Tensor,
    softness: float,
    steps: int,
    decay: float,
) -> Tensor:
    """Start from the centroids of `groups`, and leave them only as far as the samples demand."""
    start, decay = centroid_head(groups, len(shares)), decay * groups.spread()
    fixed = {"offsets": prior.offsets.float(), "softness": torch.tensor(softness)}

    def objective(head: Tensor) -> tuple[float, Callable[[], Tensor]]:
        totals = federation.sums(sum_losses, head=head.float(), **fixed)
        sizes = totals["sizes"].clamp_min(0) + 1
        prices = prior.firmness * (sizes / prior.sizes).log()
        penalty = (sizes * (prices - prior.firmness)).sum() + decay * (head - start).square().sum()
        loss = float(totals["loss"] + penalty + (prior.firmness * prior.sizes).sum()) + replay.loss(head)
        federation.clients.log("loss", loss / count)

        def gradient() -> Tensor:
            sent = federation.sums(sum_gradients, head=head.float(), prices=prices.float(), **fixed)
            return sent["gradient"] + replay.gradient(head) + 2 * decay * (head - start)

        return loss, gradient

    count = max(float(groups.counts.sum()), 1)
    # The columns are uncorrelated, so their variances are all that a preconditioner needs.
    step_sizes = 0.15 / (0.4 * count / len(groups) * shares + 2 * decay)
    return minimise(objective, start, step_sizes, steps, tolerance=1e-5 * count).float()
