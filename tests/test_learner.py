"""What all trained methods share."""

import pytest
import torch

from fedcd.encoders.backbone import Backbone
from fedcd.methods.base import Stage
from fedcd.plugins import build_method


@pytest.mark.parametrize(
    ("encoder", "scale", "options", "expected"),
    [
        ("test_vit", 5, {}, 0.1),  # it has no LayerScale
        ("test_vit2", 5, {}, 0.1 / 25),
        ("test_vit2", 0.2, {}, 0.1),
        ("test_vit2", 5, {"block_rate": 1}, 0.1),
    ],
)
def test_the_blocks_rate_undoes_their_layer_scale(encoder, scale, options, expected):
    method = build_method("gcd", {"width": 8, **options})
    net = method.build(Stage(0, 0, 2, 3, 64, backbone=Backbone(encoder, 32, "random")))
    for name, parameter in net.named_parameters():
        if name.endswith("gamma"):
            torch.nn.init.constant_(parameter, scale)
    groups = method.optimiser(net, progress=0).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    for part, rate in ("trunk", expected), ("projector", 0.1):
        found = [rates[parameter] for parameter in net[part].parameters() if parameter.requires_grad]
        assert found and found == pytest.approx([rate] * len(found))
