"""Encoding images

DINO ViT-B/16 on centre crops of the CUB sample, in batches of 8: the median of five turns of 16 images. The
baseline is timm's own forward pass, in bf16 where the CPU has it and in fp32 where it does not. A smaller
`encoder.size` drops tokens, from 197 to 145. The cosine is the mean against timm in fp32. Tally's All is on
the whole sample with the count given, over ten labelled draws; timm's features are `cub_sample_dino`. The
birds fill their images, so a smaller size may cost more on other data, and neither option is the default.
"""

import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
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
from fedcd.encoders.hardware import choose_precision, float_type, map_on_cores
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder

IMAGES, TURNS, DRAWS, CPU = 16, 5, 10, torch.device("cpu")
LOSSY = {
    "`precision: int8`": Encoder(name=DINO, precision="int8"),
    "`precision: int8, size: 192`": Encoder(name=DINO, precision="int8", size=192),
}


def batches(dataset: Dataset, side: int) -> tuple[Tensor, ...]:
    images = dataset.samples[::100][:IMAGES]
    return torch.from_numpy(np.stack([crops(image, side, [None])[0] for image in images])).split(8)


def by_timm(dataset: Dataset, precision: str) -> Callable[[], list[Tensor]]:
    dtype = float_type(choose_precision(precision, CPU))
    frozen, network = Frozen(Backbone(DINO), CPU), deepcopy(Backbone(DINO).network).to(dtype)
    images = [(each.permute(0, 3, 1, 2) - frozen.mean) / frozen.deviation for each in batches(dataset, 224)]
    return lambda: [network(each.to(dtype)).float() for each in images]


def by_fedcd(dataset: Dataset, encoder: Encoder) -> Callable[[], list[Tensor]]:
    backbone = Backbone(DINO, encoder.size, precision=choose_precision(encoder.precision, CPU))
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
    dataset, stored = (sources.load(name, data_folder()) for name in ("cub", "cub_sample_dino"))
    scores = {"timm": accuracy(replace(dataset, kind="features", samples=stored.samples), Encoder())}
    scores |= {name: accuracy(dataset, encoder) for name, encoder in LOSSY.items()}
    with torch.no_grad():
        exact = torch.cat(by_timm(dataset, "fp32")())
        encoders = {"timm": by_timm(dataset, "auto"), "fedcd": by_fedcd(dataset, Encoder(name=DINO))}
        encoders |= {name: by_fedcd(dataset, encoder) for name, encoder in LOSSY.items()}
        cosines = {
            name: torch.cosine_similarity(torch.cat(work()), exact).mean() for name, work in encoders.items()
        }
        turns = [{name: seconds(work) for name, work in encoders.items()} for _ in range(TURNS)]
    rates = {name: IMAGES / median(turn[name] for turn in turns) for name in encoders}
    rows = [
        [name, f"{rate:.1f}", f"{rate / rates['timm']:.2f}x", f"{cosines[name]:.4f}", scores.get(name, "")]
        for name, rate in rates.items()
    ]
    return Finding(["Encoder", "Images a second", "Speed-up", "Cosine", "Tally's All"], rows)
