"""What a method is: a server half and client steps that trade plain tensors.

Methods know nothing of Flower, Ray, checkpoints or privacy, and never see a hidden label.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from fedcd.encoders.backbone import Backbone
from fedcd.encoders.samples import Samples
from fedcd.randomness import generator

Tensors = dict[str, Tensor]
T = TypeVar("T")


def same(first: Tensor, second: Tensor) -> bool:
    return first is second or torch.equal(first, second)


@dataclass(frozen=True)
class Stage:
    """What the server and the clients know about the current stage."""

    index: int
    earlier: int
    """Categories that earlier stages left. They keep the ids below this number."""
    anchored: int
    """`earlier` plus the classes first labelled now. Every label is below this number."""
    total: int | None
    """The number of categories after this stage (at least `anchored`), or None to estimate it."""
    dimension: int
    """The width of the frozen features."""
    seed: int = 0
    clients: int = 1
    domains: int = 1
    backbone: Backbone | None = None
    """The network behind the features, where the method may train part of it."""
    precision: str = "fp32"

    def generator(self, *purpose: str | int) -> torch.Generator:
        """A CPU generator that depends only on the seed, the stage and `purpose`."""
        return generator(self.seed, "method", self.index, *purpose)


@dataclass
class Local:
    """What one client holds while it answers one request. It may hold no samples or no labels."""

    samples: Samples
    labels: Tensor
    """Category ids, or -1."""
    stage: Stage
    client: int = 0
    round: int = 0
    memory: Tensors = field(default_factory=dict)
    """The client's own state. It lasts through the stage, and is checkpointed."""
    scratch: dict[str, Any] = field(default_factory=dict)
    """May be emptied between any two requests, so it must never affect a result."""

    def generator(self, *purpose: str | int) -> torch.Generator:
        return self.stage.generator("client", self.client, self.round, *purpose)

    def derived(self, name: str, inputs: list[Tensor], compute: Callable[[], T]) -> T:
        """Return `compute()`, reusing the last value under `name` while `inputs` stay equal."""
        before, value = self.scratch.get(name, (None, None))
        if before is None or len(before) != len(inputs) or not all(map(same, before, inputs)):
            value = compute()
        self.scratch[name] = inputs, value
        return value


@dataclass
class Reply:
    """A client's upload. The field says how the server combines it."""

    sums: Tensors = field(default_factory=dict)
    """Sums over the client's samples, shaped alike on all clients. Rows of zeros are not sent,
    and a matrix may leave them out by being sparse in its rows."""
    weights: Tensors = field(default_factory=dict)
    """Model weights, averaged by sample count."""
    own: Tensors = field(default_factory=dict)
    """Groups that the client found itself, one row each. `own["counts"]` holds their sizes."""

    def dense(self) -> "Reply":
        return replace(self, sums={name: tensor.to_dense() for name, tensor in self.sums.items()})


@dataclass
class Answer:
    """The replies to one request, combined on the CPU. Sums are float64."""

    sums: Tensors
    weights: Tensors
    own: list[Tensors]


Step = Callable[[Tensors, Local], Reply]
"""A method of the Method, or a function in its module."""


def step_name(step: Step) -> str:
    is_global = inspect.isfunction(step) and step.__qualname__ == step.__name__
    return f"{step.__module__}:{step.__name__}" if is_global else step.__name__


class Clients(Protocol):
    """The server's handle on the federation."""

    def ask(self, step: Step, request: Tensors) -> Answer:
        """Run one of the method's client steps on the clients, and combine their replies.

        Clients get the request on their own device and must not change it.
        """

    def log(self, name: str, value: float) -> None:
        """Record a point of a curve, such as the loss."""


class Method(BaseModel):
    """A discovery method. Its fields are its options in a scenario.

    All that lasts from round to round is in `state`, which is checkpointed between rounds and
    carried from stage to stage. It starts empty.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    count: Literal["tally", "silhouette", "ward", "brent", "split_merge", "finch"] | None = None
    """What estimates the number of categories where the scenario leaves it open; by default the
    method itself if it can, and otherwise Tally."""

    counts_itself: ClassVar[bool] = True
    """False for a method that needs `stage.total`."""

    @property
    def reach(self) -> int:
        """How many of a ViT's final blocks the method runs itself; 0 if frozen features will do."""
        return 0

    def counter(self) -> tuple[str, dict[str, Any]] | None:
        """The name and options of the method that runs first, on frozen features, to find `stage.total`."""
        if self.count is None and self.counts_itself:
            return None
        return ("tally", {}) if self.count in (None, "tally") else ("kmeans", {"count": self.count})

    def step(self, name: str) -> Step:
        """The client step that `step_name` gave this name."""
        module, _, function = name.rpartition(":")
        if module and module != type(self).__module__ and not module.startswith("fedcd.methods."):
            raise LookupError(f"{name} is not a step of {type(self).__name__}")
        return getattr(sys.modules[module] if module else self, function)

    def round_count(self, stage: Stage) -> int:
        return 1

    def round(self, state: Tensors, stage: Stage, number: int, clients: Clients) -> Tensors:
        """The server half: run round `number`, asking the clients as often as needed."""
        raise NotImplementedError

    def publish(self, state: Tensors) -> Tensors:
        """The part of a finished stage's state that `embed` and `logits` need."""
        return state

    def interim(self, state: Tensors) -> Tensors | None:
        """A model to score in the middle of a stage, if the method has one by then."""
        return None

    def embed(self, model: Tensors, samples: Samples, stage: Stage) -> Tensor:
        """The method's representation of `samples`. `model` is on the samples' device."""
        return torch.nn.functional.normalize(samples.features, dim=1)

    def logits(self, model: Tensors, embedded: Tensor) -> Tensor:
        """One column per category, highest for the category that a sample belongs to."""
        raise NotImplementedError

    def stream(self, model: Tensors, embedded: Tensor) -> Tensor | None:
        """Answer samples in order, each from the earlier ones alone; None leaves it to the shared rule."""
        return None
