"""Semi-supervised k-means on frozen features (Vaze et al., 2022), federated through sums.

No party holds the points that k-means++ would draw from, so the clients first cut the data into
fragments, and the restarts run on those. In later stages the centres simply move on the new data.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from fedcd.clustering.counting import Fragments, estimate_count
from fedcd.clustering.groups import added, group_counts, group_means, nearest, products, sent_sums
from fedcd.clustering.kmeans import anchored_kmeans
from fedcd.clustering.matching import label_table
from fedcd.methods.base import Clients, Local, Method, Reply, Stage, Tensors

FRAGMENTS_PER_CATEGORY, FEWEST_FRAGMENTS, MOST_FRAGMENTS, SAMPLES_PER_FRAGMENT = 6, 128, 3000, 4
TEMPERATURE = 0.05


class KMeans(Method):
    iterations: int = Field(20, ge=1)
    restarts: int = Field(10, ge=1)

    def counter(self) -> tuple[str, dict[str, Any]] | None:
        return ("tally", {}) if self.count == "tally" else None

    def round(self, state: Tensors, stage: Stage, number: int, clients: Clients) -> Tensors:
        classes = clients.ask(self.class_sums, {}).sums
        held_sums, held_counts = classes["sums"].float(), classes["counts"].float()
        anchors = group_means(held_sums, held_counts)
        if stage.earlier:
            unseen = (held_counts[: stage.earlier] == 0).unsqueeze(1)
            anchors[: stage.earlier] = torch.where(unseen, state["centres"], anchors[: stage.earlier])
        centres = anchors
        if stage.total != stage.anchored:
            centres = self.first_centres(anchors, held_counts, int(classes["unlabelled"]), stage, clients)
        for _ in range(self.iterations):
            found = clients.ask(self.nearest_sums, {"centres": centres}).sums
            found["sums"][: stage.anchored] += held_sums
            found["counts"][: stage.anchored] += held_counts
            means = group_means(found["sums"], found["counts"]).float()
            before, centres = centres, torch.where(found["counts"].unsqueeze(1) > 0.5, means, centres)
            if (centres - before).norm(dim=1).sum() ** 2 < 1e-4:
                break
        return {"centres": centres}

    def first_centres(
        self, anchors: Tensor, held_counts: Tensor, unlabelled: int, stage: Stage, clients: Clients
    ) -> Tensor:
        if not unlabelled:
            return torch.cat(
                [anchors, anchors.new_zeros((stage.total or len(anchors)) - len(anchors), stage.dimension)]
            )
        wanted = max(FRAGMENTS_PER_CATEGORY * (stage.total or 3 * stage.anchored // 2), FEWEST_FRAGMENTS)
        samples = unlabelled + int(held_counts.sum())
        limit = max(min(samples // SAMPLES_PER_FRAGMENT, MOST_FRAGMENTS), 2 * (stage.total or 1))
        fragments = self.cut_fragments(anchors, min(wanted, limit), stage, clients)
        total = stage.total or estimate_count(fragments, self.count or "silhouette", stage.generator("count"))
        free = (fragments.counts - fragments.labelled.sum(1)).clamp_min(0)
        starts = stage.generator("starts")
        return anchored_kmeans(
            fragments.centres, free, anchors, held_counts, total, starts, self.restarts
        ).centres

    def cut_fragments(self, anchors: Tensor, wanted: int, stage: Stage, clients: Clients) -> Fragments:
        """Halve the most scattered fragments in random directions, with a Lloyd step after each pass."""
        centres = anchors if len(anchors) else torch.zeros(1, stage.dimension)
        directions = stage.generator("fragments")
        for _ in range((wanted // len(centres)).bit_length() + 3):
            found = clients.ask(self.fragment_sums, {"centres": centres}).sums
            kept = found["counts"] > 0.5
            counts = found["counts"][kept].float()
            means = group_means(found["sums"][kept].float(), counts)
            scatter = counts * (1 - means.square().sum(1)).clamp_min(0)  # the points have unit length
            widest = scatter.argsort(descending=True, stable=True)[: max(wanted - len(means), 0)]
            # A blend of the other centres points where the data varies; plain noise would not.
            blend = torch.randn(len(widest), len(means), generator=directions) @ (means - means.mean(0))
            blend += 1e-3 * torch.randn(blend.shape, generator=directions)
            nudge = 1e-2 * torch.nn.functional.normalize(blend, dim=1)
            centres = torch.cat([means.index_add(0, widest, -nudge), means[widest] + nudge])
        return Fragments(means, counts, scatter, found["labelled"][kept].float(), anchors)

    def points(self, local: Local, labelled: bool) -> Tensor:
        features = local.samples.features
        name = f"{type(self).__name__} {labelled}"
        return local.derived(
            name, [], lambda: torch.nn.functional.normalize(features[(local.labels >= 0) == labelled])
        )

    def class_sums(self, request: Tensors, local: Local) -> Reply:
        labels = local.labels[local.labels >= 0]
        sums = sums_by_group(self.points(local, labelled=True), labels, local.stage.anchored)
        return Reply(sums | {"unlabelled": (local.labels < 0).sum().float()})

    def nearest_sums(self, request: Tensors, local: Local) -> Reply:
        points, centres = self.points(local, labelled=False), request["centres"]
        return Reply(sums_by_group(points, nearest(points, centres, shared=True), len(centres)))

    def fragment_sums(self, request: Tensors, local: Local) -> Reply:
        centres, labels = request["centres"], local.labels[local.labels >= 0]
        parts = self.points(local, labelled=True), self.points(local, labelled=False)
        groups = [nearest(points, centres, shared=True) for points in parts]
        held, free = (sums_by_group(*pair, len(centres)) for pair in zip(parts, groups, strict=True))
        table = label_table(groups[0], labels, len(centres), local.stage.anchored)
        return Reply({name: added(held[name], free[name]) for name in held} | {"labelled": table})

    def logits(self, model: Tensors, embedded: Tensor) -> Tensor:
        centres = model["centres"]
        return products(embedded, centres, -0.5 * centres.square().sum(1)) / TEMPERATURE


def sums_by_group(points: Tensor, groups: Tensor, count: int) -> Tensors:
    rows = torch.arange(len(points), device=points.device)
    return {"counts": group_counts(groups, count), "sums": sent_sums(points, groups, count, rows)}
