"""Runs a method on tensors in memory, without Flower. The estimator and experiments use it."""

from dataclasses import dataclass, replace

from torch import Tensor

from fedcd.methods.base import Answer, Local, Method, Samples, Stage, Step, Tensors


@dataclass
class OneClient:
    local: Local

    def ask(self, step: Step, request: Tensors) -> Answer:
        device = self.local.samples.features.device
        reply = step({name: tensor.to(device) for name, tensor in request.items()}, self.local)
        return Answer(
            sums={name: tensor.double().cpu() for name, tensor in reply.dense().sums.items()},
            weights={name: tensor.to("cpu", copy=True) for name, tensor in reply.weights.items()},
            own=[{name: tensor.cpu() for name, tensor in reply.own.items()}] if reply.own else [],
        )

    def log(self, name: str, value: float) -> None:
        """Curves belong to run folders, and there is none here."""


def fit_stage(method: Method, state: Tensors, stage: Stage, samples: Samples, labels: Tensor) -> Tensors:
    """Run every round of one stage on pooled samples, and return the new state."""
    local = Local(samples, labels, stage)
    for number in range(method.round_count(stage)):
        state = method.round(state, stage, number, OneClient(replace(local, round=number)))
    return state
