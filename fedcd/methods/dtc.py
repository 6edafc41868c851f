"""DTC (Han et al., ICCV 2019): deep embedded clustering on a network first trained with labels.

This is the variant that also asks two views to agree. Known classes have centres too, so the unlabelled
samples may come from them.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import kl_div, linear, normalize

from fedcd.methods.base import Answer, Local, Reply, Stage, Tensors
from fedcd.methods.batches import Batch
from fedcd.methods.classifier import Classifier, discovery_progress
from fedcd.methods.grouping import OnPoints, category_count
from fedcd.methods.learner import Lesson
from fedcd.methods.losses import ramp_up, view_consistency, with_labels
from fedcd.methods.networks import learned

REFRESHES, RAMP_SHARE = 20, 0.05  # both are 5 of the published 100 epochs
SCALE = 10.0
"""The length of a feature. Student's kernel has unit width, and would be flat on unit vectors."""


def student_logits(points: Tensor, centres: Tensor) -> Tensor:
    squared = points.square().sum(1, keepdim=True) - 2 * points @ centres.T + centres.square().sum(1)
    return -squared.clamp_min(0).log1p()


def sharpened(probabilities: Tensor, frequencies: Tensor) -> Tensor:
    """The target: each probability squared and divided by its cluster's total over all samples."""
    return normalize(probabilities.square() / frequencies.clamp_min(1e-6), p=1, dim=1, eps=1e-30)


def cluster_logits(weights: Tensors, embedded: Tensor) -> Tensor:
    reduced = linear(SCALE * embedded, weights["clusters.reduction"])
    return student_logits(reduced, weights["clusters.centres"])


def second_moment(request: Tensors, local: Local) -> Reply:
    points = local.samples.features
    return Reply(
        {"moment": points.T @ points, "sum": points.sum(0), "samples": torch.tensor(float(len(points)))}
    )


class DTC(Classifier):
    consistency_weight: float = Field(10.0, ge=0)

    def heads(self, stage: Stage) -> dict[str, nn.Module]:
        total = category_count(stage)
        width = min(total, stage.dimension)
        clusters = {"reduction": torch.eye(width, stage.dimension), "centres": torch.zeros(total, width)}
        return super().heads(stage) | {"clusters": nn.ParameterDict(clusters)}

    def start_discovery(self, state: Tensors, centres: Tensor, stage: Stage, points: OnPoints) -> Tensors:
        found = points.ask(second_moment, {}).sums
        samples = found["samples"].clamp_min(1)
        # Earlier categories may have no samples here, and the subspace must still tell them apart.
        covariance = (found["moment"] - found["sum"].outer(found["sum"]) / samples) / samples
        covariance += centres.T.cov(correction=0)
        reduction = torch.linalg.eigh(covariance).eigenvectors.T[-len(state["net/clusters.reduction"]) :]
        return state | {
            "net/clusters.reduction": reduction.float().contiguous(),
            "net/clusters.centres": linear(SCALE * centres, reduction.float()),
        }

    def discovery_notes(self, lesson: Lesson) -> Tensors:
        local, period = lesson.local, int(discovery_progress(lesson) * REFRESHES)
        if local.memory.get("period") != period:
            unit = self.embed_with(lesson.net, local.samples)
            probabilities = self.head_logits(learned(lesson.net), unit).softmax(1)
            local.memory |= {"period": torch.tensor(period), "probabilities": probabilities}
        counts = local.memory["probabilities"].sum(0)
        targets = sharpened(local.memory["probabilities"], lesson.shared.get("frequencies", counts))
        return {"targets": with_labels(targets, local.labels), "counts": counts}

    def discovery_loss(self, features: Tensor, batch: Batch, lesson: Lesson) -> Tensor:
        logits = cluster_logits(dict(lesson.net.named_parameters()), normalize(features, dim=1))
        divergence = kl_div(logits.log_softmax(1), lesson.notes["targets"][batch.rows], reduction="batchmean")
        weight = self.consistency_weight * ramp_up(discovery_progress(lesson) / RAMP_SHARE)
        return divergence + weight * view_consistency(logits.softmax(1))

    def report(self, lesson: Lesson) -> Reply:
        return Reply({"counts": lesson.notes.get("counts", torch.zeros(category_count(lesson.local.stage)))})

    def combine(self, state: Tensors, answer: Answer, stage: Stage, number: int) -> Tensors:
        counts = answer.sums["counts"].float()
        return (
            state | {"shared/frequencies": counts}
            if number >= state["shared/start"] and counts.any()
            else state
        )

    def head_logits(self, weights: Tensors, embedded: Tensor) -> Tensor:
        if not weights["clusters.centres"].any():  # until discovery starts
            return super().head_logits(weights, embedded)
        return cluster_logits(weights, embedded)
