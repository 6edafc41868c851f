"""The shape of every trained method: rounds of local descent and averaging, then label assignment.

A subclass supplies heads and a loss. The assignment is either its own head or another method run on
the trained embedding, and the count comes from `count`, so the three parts combine freely.
"""

import math
import threading
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedcd.encoders.backbone import Tail, seeded_construction, step_gain
from fedcd.methods.base import Answer, Clients, Local, Method, Reply, Samples, Stage, Step, Tensors, step_name
from fedcd.methods.batches import Batch, centre_inputs, draw_batch, draw_rows
from fedcd.methods.descent import Descent
from fedcd.methods.networks import Adapter, Mixed, learned, load_learned
from fedcd.methods.prefixes import under, within
from fedcd.plugins import build_method

ON_EMBEDDING = "on_embedding."
Strategy = Literal["fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "median", "trimmed_mean", "krum"]
_built = threading.local()


@dataclass
class Lesson:
    """What a loss may consult during one round on one client."""

    net: nn.ModuleDict
    local: Local
    progress: float
    """From 0 in a stage's first round towards 1."""
    shared: Tensors
    """What the server sent beside the weights."""
    generator: torch.Generator
    notes: Tensors = field(default_factory=dict)
    """Whatever `prepare` worked out for this round."""


class Learner(Method):
    rounds: int = Field(200, ge=1)
    epochs: int = Field(1, ge=1)
    """Local passes in a round."""
    batch_size: int = Field(128, ge=2)
    lr: float = Field(0.1, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-5, ge=0)
    width: int = Field(2048, ge=1)
    """The hidden width of the projection head."""
    blocks: int = Field(1, ge=1)
    """How many of a ViT's final blocks train. One takes the folded path."""
    block_rate: float | None = Field(None, gt=0)
    """Their learning rate, as a share of the heads'. By default it undoes the gain of their LayerScale."""
    token_dropout: float = Field(0.5, ge=0, lt=1)
    """The share of cached tokens hidden from the folded block at each step."""
    view_noise: float = Field(1.5, ge=0)
    """How far a cached class token is moved at each step, in differences between another image's views."""
    proximal: float = Field(0.0, ge=0)
    """FedProx's mu."""
    strategy: Strategy = "fedavg"
    assign: Literal["head", "kmeans", "tally"] = "kmeans"

    counts_itself: ClassVar[bool] = False
    balanced_batches: ClassVar[bool] = True

    @model_validator(mode="after")
    def head_must_exist(self) -> "Learner":
        if self.assign == "head" and type(self).head_logits is Learner.head_logits:
            raise ValueError("this method has no classifier head, so assign must be kmeans or tally")
        return self

    # What a subclass supplies.

    def heads(self, stage: Stage) -> dict[str, nn.Module]:
        """Modules beside the trunk. Between stages their weights may grow, but not shrink."""
        raise NotImplementedError

    def loss(self, batch: Batch, lesson: Lesson) -> Tensor:
        raise NotImplementedError

    def head_logits(self, weights: Tensors, embedded: Tensor) -> Tensor:
        raise NotImplementedError

    def begin(self, state: Tensors, stage: Stage, clients: Clients) -> Tensors:
        """Server, before a stage's training. `net/` holds the weights and `shared/` is sent with them."""
        return state

    def prepare(self, lesson: Lesson) -> Tensors:
        """Client, before a round's steps: the lesson's notes."""
        return {}

    def report(self, lesson: Lesson) -> Reply:
        """Client, after a round's steps: what to send beside the weights."""
        return Reply()

    def combine(self, state: Tensors, answer: Answer, stage: Stage, number: int) -> Tensors:
        """Server, after a round's averaging."""
        return state

    def finish(self, state: Tensors, stage: Stage, clients: Clients) -> Tensors:
        """Server, after a stage's training and before the assignment."""
        return state

    def represent(self, net: nn.ModuleDict, features: Tensor) -> Tensor:
        """The embedding, given the trunk's output."""
        return normalize(features, dim=1)

    def trained_rows(self, local: Local) -> Tensor:
        """Which of the client's samples to train on."""
        return torch.arange(len(local.labels))

    def optimiser(self, net: nn.ModuleDict, progress: float) -> torch.optim.Optimizer:
        rate = self.lr * (1e-3 + (1 - 1e-3) * (1 + math.cos(math.pi * progress)) / 2)
        trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
        shares: dict[Tensor, float] = {}
        for tail in (module for module in net.modules() if isinstance(module, Tail)):
            shares |= dict.fromkeys(tail.parameters(), self.block_rate or 1 / step_gain(tail))
        # Matrices stay ahead of vectors: a checkpoint keeps momentum by each parameter's place.
        alike = groupby(sorted(trained, key=lambda p: p.ndim <= 1), lambda p: (p.ndim > 1, shares.get(p, 1)))
        groups: list[dict[str, Any]] = [
            {"params": list(parameters), "lr": share * rate, "weight_decay": decays * self.weight_decay}
            for (decays, share), parameters in alike
        ]
        optimiser = torch.optim.SGD(groups, lr=rate, momentum=self.momentum, fused=True)
        for parameter in trained:  # fused SGD wants momentum for all or none, and some weights join in later
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser

    # The server half.

    @property
    def reach(self) -> int:
        return self.blocks

    @property
    def assigner(self) -> Method:
        return build_method(self.assign, {})

    def round_count(self, stage: Stage) -> int:
        return self.rounds + 1

    def round(self, state: Tensors, stage: Stage, number: int, clients: Clients) -> Tensors:
        if number == self.rounds:
            return self.assign_labels(self.finish(state, stage, clients), stage, clients)
        if number == 0:
            net = self.build(stage)
            load_learned(net, within("net", state))
            state = self.begin(state | under("net", learned(net)), stage, clients)
        answer = clients.ask(self.train_round, self.broadcast(state))
        if answer.sums["steps"] > 0:
            clients.log("loss", float(answer.sums["loss"] / answer.sums["steps"]))
        return self.combine(state | answer.weights, answer, stage, number)

    def broadcast(self, state: Tensors) -> Tensors:
        return {name: tensor for name, tensor in state.items() if name.startswith(("net/", "shared/"))}

    def assign_labels(self, state: Tensors, stage: Stage, clients: Clients) -> Tensors:
        if self.assign == "head":
            return state
        inner, assigner, embedded = within("assign", state), self.assigner, self.embedded_stage(state, stage)
        for number in range(assigner.round_count(embedded)):
            inner = assigner.round(inner, embedded, number, OnEmbedding(self, state, clients))
        return {name: value for name, value in state.items() if not name.startswith("assign/")} | under(
            "assign", inner
        )

    def embedded_stage(self, state: Tensors, stage: Stage) -> Stage:
        empty = self.embed_with(
            self.network(stage, state, torch.device("cpu")), Samples(torch.zeros(0, stage.dimension))
        )
        return replace(stage, dimension=empty.shape[1], backbone=None)

    def publish(self, state: Tensors) -> Tensors:
        weights = under("net", within("net", state))
        return (
            weights
            if self.assign == "head"
            else weights | under("assign", self.assigner.publish(within("assign", state)))
        )

    def interim(self, state: Tensors) -> Tensors | None:
        return self.publish(state) if self.assign == "head" else None

    # The client half.

    def train_round(self, request: Tensors, local: Local) -> Reply:
        net = self.network(local.stage, request, local.samples.features.device)
        lesson = Lesson(
            net, local, local.round / self.rounds, within("shared", request), local.generator("train")
        )
        pool = self.trained_rows(local)
        total, steps = torch.zeros(()), 0
        if len(pool):
            lesson.notes = self.prepare(lesson)
            total, steps = self.descend(lesson, pool)
        reply = self.report(lesson)
        reply.sums |= {"loss": total, "steps": torch.tensor(float(steps))}
        reply.weights = under("net", learned(net)) if steps else {}
        return reply

    def descend(self, lesson: Lesson, pool: Tensor) -> tuple[Tensor, int]:
        local, size = lesson.local, min(self.batch_size, len(pool))
        steps = self.epochs * round(len(pool) / size)
        optimiser = self.optimiser(lesson.net, lesson.progress)
        descent = Descent(lambda batch: self.loss(batch, lesson), optimiser, self.proximal)
        # Alone, a client keeps its momentum, so that rounds are plain epochs. Among others it would be stale.
        keeps_momentum = local.stage.clients == 1
        for index, parameter in enumerate(descent.parameters):
            kept = within(f"optimiser/{index}", local.memory)
            if kept:
                optimiser.state[parameter] = {name: tensor.clone() for name, tensor in kept.items()}
        lesson.net.train()
        for rows in draw_rows(local.labels[pool], steps, size, self.balanced_batches, lesson.generator):
            descent.step(draw_batch(local, pool[rows], self.token_dropout, self.view_noise, lesson.generator))
        lesson.net.eval()
        for index, parameter in enumerate(descent.parameters if keeps_momentum else ()):
            local.memory |= under(f"optimiser/{index}", optimiser.state[parameter])
        return descent.total, steps

    def step(self, name: str) -> Step:
        if not name.startswith(ON_EMBEDDING):
            return super().step(name)

        def on_embedding(request: Tensors, local: Local) -> Reply:
            def embedded() -> Local:
                features = self.embed_with(
                    self.network(local.stage, request, local.labels.device), local.samples
                )
                stage = replace(local.stage, dimension=features.shape[1], backbone=None)
                return replace(
                    local, samples=Samples(features, local.samples.domains), stage=stage, scratch={}
                )

            inner = local.derived("embedded", list(within("net", request).values()), embedded)
            step = self.assigner.step(name.removeprefix(ON_EMBEDDING))
            return step(within("assign", request), replace(inner, memory=local.memory, round=local.round))

        on_embedding.__name__ = name
        return on_embedding

    # The network, on either side.

    def build(self, stage: Stage) -> nn.ModuleDict:
        with seeded_construction, torch.random.fork_rng(devices=[]):
            trunk = stage.backbone.tail(self.reach, self.blocks) if stage.backbone else None
            torch.default_generator.manual_seed(stage.generator("weights").initial_seed())
            modules = {
                "trunk": Mixed(trunk or Adapter(stage.dimension), stage.precision),
                **self.heads(stage),
            }
        return nn.ModuleDict(modules).eval()

    def network(self, stage: Stage, state: Tensors, device: torch.device) -> nn.ModuleDict:
        """This thread's network, loaded with the weights in `state`. Building one costs more than a step."""
        if getattr(_built, "key", None) != (self, stage, device):
            _built.net, _built.key = self.build(stage).to(device), (self, stage, device)
        load_learned(_built.net, within("net", state))
        return _built.net

    @torch.no_grad()
    def trunk_features(self, net: nn.ModuleDict, samples: Samples) -> Tensor:
        parts = torch.arange(len(samples)).split(256 if samples.views else 8192)
        return (
            torch.cat([net["trunk"](centre_inputs(samples, rows)) for rows in parts])
            if len(samples)
            else samples.features
        )

    @torch.no_grad()
    def embed_with(self, net: nn.ModuleDict, samples: Samples) -> Tensor:
        return self.represent(net, self.trunk_features(net, samples))

    def embed(self, model: Tensors, samples: Samples, stage: Stage) -> Tensor:
        embedded = self.embed_with(self.network(stage, model, samples.features.device), samples)
        if self.assign == "head":
            return embedded
        inner = replace(stage, dimension=embedded.shape[1], backbone=None)
        return self.assigner.embed(within("assign", model), Samples(embedded, samples.domains), inner)

    def logits(self, model: Tensors, embedded: Tensor) -> Tensor:
        if self.assign == "head":
            return self.head_logits(within("net", model), embedded)
        return self.assigner.logits(within("assign", model), embedded)


@dataclass
class OnEmbedding:
    """The federation as the assigner sees it: the same clients, holding the learner's embeddings."""

    learner: Learner
    state: Tensors
    clients: Clients

    def ask(self, step: Step, request: Tensors) -> Answer:
        weights = under("net", within("net", self.state))
        return self.clients.ask(
            self.learner.step(ON_EMBEDDING + step_name(step)), weights | under("assign", request)
        )

    def log(self, name: str, value: float) -> None:
        self.clients.log(name, value)
