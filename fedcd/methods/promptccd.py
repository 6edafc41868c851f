"""PromptCCD (Cendra et al., ECCV 2024): GCD's contrast, with the means of an image's likeliest mixture
components as extra input tokens. Draws from each stage's mixture help fit the next, in place of replay.

A feature file has no tokens, so there the prompts' average joins the feature through a linear layer.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedcd.clustering.groups import group_means
from fedcd.clustering.mixtures import Mixture, draw, log_densities
from fedcd.encoders.backbone import Backbone, input_tokens
from fedcd.encoders.folded import Tokens
from fedcd.methods.base import Clients, Local, Reply, Samples, Stage, Tensors
from fedcd.methods.batches import Batch
from fedcd.methods.gcd import GCD
from fedcd.methods.grouping import Grouping, OnPoints, category_count
from fedcd.methods.learner import Lesson
from fedcd.methods.losses import info_nce
from fedcd.methods.prefixes import under, within

EVERY_BLOCK = 1000
REFIT_SHARE = 0.15  # 30 of the published 200 epochs
EM_STEPS, VARIANCE_FLOOR, DRAWS_PER_COMPONENT = 5, 1e-3, 100


def log_posteriors(unit: Tensor, mixture: Mixture) -> Tensor:
    return (log_densities(unit, mixture) + mixture["counts"].clamp_min(1e-6).log()).log_softmax(1)


def expected_sums(unit: Tensor, mixture: Mixture) -> Tensors:
    shares = log_posteriors(unit, mixture).exp()
    return {"counts": shares.sum(0), "sums": shares.T @ unit, "squares": shares.T @ unit.square().sum(1)}


def mixture_sums(request: Tensors, local: Local) -> Reply:
    return Reply(expected_sums(local.samples.features, request))


def spherical_mixture(sums: Tensors) -> Mixture:
    counts = sums["counts"].clamp_min(1e-6)
    means = group_means(sums["sums"], counts)
    variances = (sums["squares"] / counts - means.square().sum(1)) / means.shape[1]
    variances = variances.clamp_min(VARIANCE_FLOOR).unsqueeze(1).repeat(1, means.shape[1])
    return {"counts": counts, "means": means, "variances": variances}


@torch.no_grad()
def grey_patch(backbone: Backbone) -> Tensor:
    """The mean token of a blank image. At the class token's position, prompts would rival that token."""
    vit, blank = backbone.network, torch.zeros(1, 3, backbone.side, backbone.side)
    return input_tokens(vit, blank)[0, vit.num_prefix_tokens :].mean(0)


class Prompted(nn.Module):
    """A trunk that runs twice: once to choose the prompts from its pool, and once with them."""

    position: Tensor

    def __init__(self, plain: nn.Module, stage: Stage, prompts: int) -> None:
        super().__init__()
        total, width = category_count(stage), stage.dimension
        self.plain, self.prompts, self.pool = plain, min(prompts, total), nn.Module()
        self.pool.register_buffer("counts", torch.zeros(total))
        self.pool.register_buffer("means", torch.zeros(total, width))
        self.pool.register_buffer("variances", torch.ones(total, width))
        if stage.backbone is None:
            self.mixing = nn.Parameter(torch.zeros(width, width))
        else:
            self.register_buffer("position", grey_patch(stage.backbone))

    def forward(self, inputs: Tokens) -> Tensor:
        pool = dict(self.pool.named_buffers())
        if not pool["counts"].any():
            return self.plain(inputs)
        with torch.no_grad():
            chosen = log_posteriors(normalize(self.plain(inputs), dim=1), pool).topk(self.prompts).indices
        prompts = pool["means"][chosen]
        if "features" in inputs:
            return self.plain(
                {"features": normalize(inputs["features"], dim=1) + prompts.mean(1) @ self.mixing}
            )
        tokens = inputs["tokens"]
        return self.plain({"tokens": torch.cat([tokens, (prompts + self.position).to(tokens.dtype)], 1)})


class PromptCCD(Grouping, GCD):
    prompts: int = Field(5, ge=1)

    @property
    def reach(self) -> int:
        return EVERY_BLOCK

    def build(self, stage: Stage) -> nn.ModuleDict:
        net = super().build(stage)
        net["trunk"] = Prompted(net["trunk"], stage, self.prompts)
        return net.eval()

    def points(self, net: nn.ModuleDict, samples: Samples, options: Tensors) -> Tensor:
        return self.embed_with(nn.ModuleDict({"trunk": net.get_submodule("trunk.plain")}), samples)

    def regroup(self, state: Tensors, stage: Stage, number: int, clients: Clients) -> Tensors:
        period = max(round(REFIT_SHARE * self.rounds), 1)
        if number % period or (number < min(period, self.rounds - 1) and not stage.earlier):
            return state
        earlier = within("earlier", state)
        points = OnPoints(self, state, clients, earlier=earlier)
        centres = points.centres(stage)
        mixture = {
            "counts": torch.ones(len(centres)),
            "means": centres,
            "variances": torch.full_like(centres, VARIANCE_FLOOR),
        }
        drawn = draw(earlier, DRAWS_PER_COMPONENT, stage.generator("draws")) if earlier else centres[:0]
        for _ in range(EM_STEPS):
            found, replayed = points.ask(mixture_sums, mixture).sums, expected_sums(drawn, mixture)
            mixture = spherical_mixture({name: found[name].float() + replayed[name] for name in replayed})
        return state | {f"net/trunk.pool.{name}": value for name, value in mixture.items()}

    def finish(self, state: Tensors, stage: Stage, clients: Clients) -> Tensors:
        pool = {name: state[f"net/trunk.pool.{name}"].clone() for name in ("counts", "means", "variances")}
        return state | under("earlier", pool)

    def loss(self, batch: Batch, lesson: Lesson) -> Tensor:
        projected = lesson.net["projector"](lesson.net["trunk"](batch.inputs))
        if (batch.labels >= 0).any():
            return self.contrastive(projected, batch.labels)
        return info_nce(projected, self.temperature)
