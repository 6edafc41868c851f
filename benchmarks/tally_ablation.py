"""What each part of Tally adds

All, with the count given and the samples pooled, on a random labelled draw. The first column is the mean of
three seeds and the others are one seed; seeds differ by about a point. The heads matter where samples are
many, and pruning, the size prior and the bootstrap where they are few.
"""

from contextlib import ExitStack
from statistics import mean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import fedcd
from benchmarks.common import Finding
from fedcd.folders import data_folder
from fedcd.methods import tally, tally_head
from fedcd.methods.base import Samples, Stage
from fedcd.methods.direct import fit_stage

# The feature file, its known classes, the labels per class (None is half), and the number of seeds.
TASKS = {
    "CUB sample": ("cub_sample_dino", 54, None, 3),
    "CUB sample, one label a class": ("cub_sample_dino", 54, 1, 1),
    "CIFAR-100": ("cifar100_dino", 80, None, 1),
}
# Options, and attributes to replace.
VARIANTS: dict[str, tuple[dict[str, Any], list[tuple[Any, str, Any]]]] = {
    "Tally": ({}, []),
    "no trained heads": ({"steps": 0}, []),
    "no size prior": ({}, [(tally_head, "SIZE_WEIGHT", 0.0)]),
    "no outlier pruning": ({}, [(tally.Fit, "without_outliers", lambda fit, leaves, scorer: scorer)]),
    "no bootstrap": ({}, [(tally, "PHASES", [p for p in tally.PHASES if p is not tally.Fit.bootstrap])]),
}


def score(method: tally.Tally, source: str, known: int, shots: int | None, seed: int) -> float:
    arrays = np.load(data_folder() / "features" / f"{source}.npz")
    features, truth = (torch.from_numpy(arrays[name][arrays["train"]]) for name in "xy")
    samples, truth = Samples(features.float()), truth.long()
    draws = torch.rand(len(truth), generator=torch.Generator().manual_seed(seed))
    labels = torch.full_like(truth, -1)
    for category in range(known):
        rows = (truth == category).nonzero()[:, 0]
        labels[rows[draws[rows].argsort()[:shots] if shots else draws[rows] < 0.5]] = category

    stage = Stage(0, 0, known, int(truth.max()) + 1, features.shape[1], seed)
    model = method.publish(fit_stage(method, {}, stage, samples, labels))
    found = method.logits(model, method.embed(model, samples, stage)).argmax(1)
    return 100 * fedcd.accuracy(truth[labels < 0].numpy(), found[labels < 0].numpy(), range(known)).all


def row(name: str) -> list[str]:
    options, replacements = VARIANTS[name]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        method = tally.Tally(**options)
        means = [mean(score(method, *task[:3], seed) for seed in range(task[3])) for task in TASKS.values()]
    return [name, *(f"{value:.1f}" for value in means)]


def run() -> Finding:
    return Finding(["Variant", *TASKS], [row(name) for name in VARIANTS])
