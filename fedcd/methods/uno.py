"""UNO (Fini et al., ICCV 2021): one cross-entropy, towards labels or the other view's Sinkhorn assignment.

Sinkhorn runs over every category. Its shares give all categories one size, labelled samples included,
which leaves the known classes no share where the unlabelled samples hold none of them.
"""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from fedcd.clustering.balanced import sinkhorn
from fedcd.methods.base import Answer, Reply, Stage, Tensors
from fedcd.methods.batches import Batch
from fedcd.methods.classifier import TEMPERATURE, Classifier
from fedcd.methods.grouping import KMEANS, OnPoints, category_count
from fedcd.methods.learner import Lesson
from fedcd.methods.losses import other_view, with_labels
from fedcd.methods.networks import cosines, learned
from fedcd.methods.prefixes import within

SINKHORN_TEMPERATURE, PROJECTION = 0.05, 256


def swapped_prediction(similarities: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """Each head's loss, for cosines shaped heads x rows x columns."""
    scores = similarities.detach().unflatten(1, (2, -1)) / SINKHORN_TEMPERATURE
    assigned = sinkhorn(scores, shares, ignored=labels[: len(labels) // 2] >= 0)
    targets = with_labels(assigned.flip(1).flatten(1, 2), other_view(labels))
    return -(targets * (similarities / TEMPERATURE).log_softmax(2)).sum(2).mean(1)


def equal_shares(labelled: Tensor, unlabelled: Tensor, earlier: int) -> Tensor:
    """How many unlabelled samples each category should get. Earlier categories keep what they have."""
    lacking = (labelled + unlabelled)[earlier:].mean() - labelled[earlier:]
    return torch.cat([unlabelled[:earlier], lacking.clamp_min(0)])


class ClusterHeads(nn.Module):
    """Several projections, each with its own prototypes, in one batched product."""

    def __init__(self, heads: int, dimension: int, width: int, columns: int) -> None:
        super().__init__()
        self.hidden, self.output, self.prototypes = (
            nn.Parameter(torch.randn(heads, inputs, outputs) / inputs**0.5)
            for inputs, outputs in pairwise((dimension, width, PROJECTION, columns))
        )


def projected(weights: Tensors, kind: str, unit: Tensor) -> Tensor:
    hidden = relu((unit - weights["layout.centre"]) @ weights[f"{kind}.hidden"])
    return normalize((hidden - hidden.mean(2, keepdim=True)) @ weights[f"{kind}.output"], dim=2)


def joined(weights: Tensors, kind: str, unit: Tensor, anchored: int, columns: int) -> Tensor:
    """For each head of a kind, the cosines to the anchored prototypes and then to its own."""
    own = projected(weights, kind, unit) @ normalize(weights[f"{kind}.prototypes"][..., :columns], dim=1)
    return torch.cat(
        [cosines(unit, weights["prototypes.weight"][:anchored]).expand(len(own), -1, -1), own], 2
    )


class UNO(Classifier):
    batch_size: int = Field(256, ge=2)
    discovery_lr: float = Field(0.1, gt=0)
    cluster_heads: int = Field(4, ge=1)
    overclustering: int = Field(3, ge=1)
    """How many times more prototypes the over-clustering heads have."""

    @property
    def factors(self) -> dict[str, int]:
        return {"clusters": 1, "overclusters": self.overclustering}

    def heads(self, stage: Stage) -> dict[str, nn.Module]:
        total, layout = category_count(stage), nn.Module()
        layout.register_buffer("centre", torch.zeros(stage.dimension))
        layout.register_buffer("anchored", torch.tensor([float(total)]))
        layout.register_buffer("losses", torch.zeros(self.cluster_heads))
        clusters = {
            kind: ClusterHeads(self.cluster_heads, stage.dimension, self.width, factor * total)
            for kind, factor in self.factors.items()
        }
        return super().heads(stage) | {"layout": layout, **clusters}

    def start_discovery(self, state: Tensors, centres: Tensor, stage: Stage, points: OnPoints) -> Tensors:
        found = points.ask(KMEANS.nearest_sums, {"centres": centres}).sums["counts"].float().clamp_min(0)
        labelled = torch.cat([points.anchors()[1], torch.zeros(len(centres) - stage.anchored)])
        wanted = equal_shares(labelled, found, stage.earlier)
        state = state | {
            "net/layout.centre": centres.mean(0),
            "net/layout.anchored": torch.tensor([float(stage.anchored)]),
            "shared/wanted": wanted,
            "shared/found": found,
        }
        for kind, factor in self.factors.items():
            seeds = centres[stage.anchored :].repeat_interleave(factor, 0)
            starts = projected(within("net", state), kind, seeds).mT
            spare = state[f"net/{kind}.prototypes"]
            # What the rows held is added as noise, so that the copies of one centre can part.
            starts = starts + 0.2 * (factor > 1) * normalize(spare[..., : len(seeds)], dim=1)
            state[f"net/{kind}.prototypes"] = torch.cat([starts, spare[..., len(seeds) :]], 2)
        return state

    def discovery_notes(self, lesson: Lesson) -> Tensors:
        """One client of several holds an uneven part of the data. Its shares are what it predicts,
        scaled by what the whole federation lacks."""
        local, shares = lesson.local, lesson.shared["wanted"]
        notes = {"losses": shares.new_zeros(self.cluster_heads)}
        if local.stage.clients > 1:
            unit = self.embed_with(lesson.net, local.samples)[local.labels < 0]
            notes["counts"] = (self.head_logits(learned(lesson.net), unit) * 2).softmax(1).sum(0)
            shares = shares * notes["counts"] / lesson.shared["found"].clamp_min(0.5)
        return notes | {"shares": shares}

    def discovery_loss(self, features: Tensor, batch: Batch, lesson: Lesson) -> Tensor:
        weights = dict(lesson.net.state_dict(keep_vars=True))
        unit, anchored, shares = (
            normalize(features, dim=1),
            lesson.local.stage.anchored,
            lesson.notes["shares"],
        )
        losses = []
        for kind, factor in self.factors.items():
            new = shares[anchored:].repeat_interleave(factor) / factor
            similarities = joined(weights, kind, unit, anchored, len(new))
            losses.append(swapped_prediction(similarities, batch.labels, torch.cat([shares[:anchored], new])))
        lesson.notes["losses"] += losses[0].detach()
        return torch.cat(losses).mean()

    def report(self, lesson: Lesson) -> Reply:
        shapes = {"counts": category_count(lesson.local.stage), "losses": self.cluster_heads}
        return Reply({name: lesson.notes.get(name, torch.zeros(size)) for name, size in shapes.items()})

    def combine(self, state: Tensors, answer: Answer, stage: Stage, number: int) -> Tensors:
        return state | {
            "shared/found": answer.sums["counts"].float(),
            "net/layout.losses": answer.sums["losses"].float(),
        }

    def head_logits(self, weights: Tensors, embedded: Tensor) -> Tensor:
        """From the clustering head with the least training loss."""
        anchored, total = round(float(weights["layout.anchored"])), len(weights["prototypes.weight"])
        similarities = joined(weights, "clusters", embedded, anchored, total - anchored)
        return similarities[weights["layout.losses"].argmin()] / TEMPERATURE
