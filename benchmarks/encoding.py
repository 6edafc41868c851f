"""Encoding images

DINO ViT-B/16 on centre crops of the CUB sample, in batches of 8, against timm's own forward pass in bf16: the
median of five turns of 32 images each. A smaller `encoder.size` drops tokens, from 197 to 170. The cosine is
the mean against timm in fp32. Tally's All is on the whole sample with the count given, over ten labelled
draws.
"""

import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DINO, Finding, cells, feature_file, seconds, simulate
from fedcd.data import sources
from fedcd.data.dataset import Dataset
from fedcd.encoders.backbone import Backbone, Frozen
from fedcd.encoders.crops import crops
from fedcd.encoders.hardware import map_on_cores
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder

IMAGES, TURNS, DRAWS, CPU = 32, 5, 10, torch.device("cpu")
ENCODERS = {
    "fedcd": Encoder(name=DINO, precision="bf16"),
    "`precision: int8`": Encoder(name=DINO, precision="int8"),
    "`precision: int8, size: 208`": Encoder(name=DINO, precision="int8", size=208),
}


def batches(dataset: Dataset, side: int) -> tuple[Tensor, ...]:
    images = dataset.samples[::100][:IMAGES]
    return torch.from_numpy(np.stack([crops(image, side, [None])[0] for image in images])).split(8)


def by_timm(dataset: Dataset, dtype: torch.dtype) -> Callable[[], list[Tensor]]:
    frozen, network = Frozen(Backbone(DINO), CPU), deepcopy(Backbone(DINO).network).to(dtype)
    images = [(each.permute(0, 3, 1, 2) - frozen.mean) / frozen.deviation for each in batches(dataset, 224)]
    return lambda: [network(each.to(dtype)).float() for each in images]


def by_fedcd(dataset: Dataset, encoder: Encoder) -> Callable[[], list[Tensor]]:
    backbone = Backbone(DINO, encoder.size, precision=encoder.precision)
    frozen, pixels = Frozen(backbone, CPU), batches(dataset, backbone.side)
    return lambda: list(map_on_cores(lambda each: frozen(each, [], features=True)[0]["features"], pixels))


def accuracy(dataset: Dataset, encoder: Encoder) -> str:
    known = [dataset.classes[label] for label in dataset.standard_known]
    with tempfile.TemporaryDirectory() as folder:
        data = {"source": str(feature_file(Path(folder, "cub.npz"), dataset, encoder)), "known": known}
        runs = [
            simulate(({"data": data, "categories": "given"}, {"data.draw": draw})) for draw in range(DRAWS)
        ]
    return cells([entry for entries in runs for entry in entries], "tally", "All")[0]


def run() -> Finding:
    dataset = sources.load("cub", data_folder())
    scores = {"timm": ""} | {name: accuracy(dataset, encoder) for name, encoder in ENCODERS.items()}
    with torch.no_grad():
        exact, encoders = (
            torch.cat(by_timm(dataset, torch.float32)()),
            {"timm": by_timm(dataset, torch.bfloat16)},
        )
        encoders |= {name: by_fedcd(dataset, encoder) for name, encoder in ENCODERS.items()}
        cosines = {
            name: torch.cosine_similarity(torch.cat(work()), exact).mean() for name, work in encoders.items()
        }
        turns = [{name: seconds(work) for name, work in encoders.items()} for _ in range(TURNS)]
    rates = {name: IMAGES / median(turn[name] for turn in turns) for name in encoders}
    return Finding(
        ["Encoder", "Images a second", "Speed-up", "Cosine", "Tally's All"],
        [
            [name, f"{rate:.1f}", f"{rate / rates['timm']:.2f}x", f"{cosines[name]:.4f}", scores[name]]
            for name, rate in rates.items()
        ],
    )
