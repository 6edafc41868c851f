"""On a card, an operation whose value or shape the host must read would stall every step."""

import inspect

import pytest
import torch
from helpers import TINY_VIT, image_folder
from torch.utils._python_dispatch import TorchDispatchMode

import fedcd
from fedcd.methods import learner
from fedcd.methods.descent import Descent
from fedcd.methods.registry import METHODS
from fedcd.plugins import build_method

TRAINED = [name for name in METHODS if isinstance(build_method(name, {}), learner.Learner)]
WAITING = {"hilo", "promptccd"}
HOST_TENSORS_ONLY = {"discovery_progress", "map_chunk"}


class Waits(TorchDispatchMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if "index" in str(operation) and isinstance(arguments[1], list):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if waits and all(frame.function not in HOST_TENSORS_ONLY for frame in inspect.stack(0)):
            self.found.add(str(operation))
        return operation(*arguments, **(options or {}))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("images"), classes=5)


@pytest.mark.parametrize("name", TRAINED)
def test_a_step_never_waits_for_the_device(tmp_path, images, name, monkeypatch):
    found = set()

    def watched(work):
        def under_watch(*arguments):
            with Waits(found):
                return work(*arguments)

        return under_watch

    monkeypatch.setattr(Descent, "step", watched(Descent.step))
    monkeypatch.setattr(learner, "draw_batch", watched(learner.draw_batch))
    scenario = {
        "data": {"source": images, "known": 3},
        "encoder": TINY_VIT | {"precision": "fp32"},
        "methods": [{"name": name, "rounds": 2, "width": 32}],
        "categories": "given",
    }
    fedcd.simulate(scenario, out=tmp_path)
    assert bool(found) == (name in WAITING), found
