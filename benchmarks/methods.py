"""Every method, in its setting

One seed and short schedules, so small gaps mean little. The count is given unless the setting says otherwise.
Trained methods learn a 256-wide head on frozen features for 40 rounds a stage (10 on CIFAR-100), which is far
less than their published recipes. Office-Caltech (Gong et al., 2012) is `$FEDCD_DATA/office_caltech`, encoded
with the default encoder. Semantic naming chooses among the sample's 100 class names.

Tally leads by five points or more except on Office-Caltech, where all three are near the ceiling. Where a
method falls below the baseline:

- `simgcd` is under-trained with five clients, where a round holds a fifth as many steps in sequence. It
  scores the same with unskewed clients, and gains 8 points with `epochs: 4`. With stages its head is at
  fault: `assign: kmeans` on the same embedding beats the baseline.
- `smile` and `phe` learn their 12 bits from known classes alone, and lose mostly on New.
- `hilo`, which has no patches to blend on a feature file, and `scd` are within a point of it.
"""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import Finding, Job, cells, feature_file, simulate_all
from fedcd.data import sources
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder
from fedcd.plugins import build_method

SHOWN = "All", "Old", "New", "cACC", "Mf", "sACC", "Clusters"
FIVE, STAGED = {"clients.count": 5}, {"stages.count": 3}


def job(source: Any, names: str, settings: dict[str, Any], rounds: int = 40) -> Job:
    short = {"rounds": rounds, "width": 256}
    methods = [
        {"name": name} | (short if build_method(name, {}).reach else {}) for name in ["tally", *names.split()]
    ]
    return {"data": {"source": source}, "methods": methods, "categories": "given"}, settings


def jobs(folder: Path) -> dict[str, Job]:
    offices = sources.load(data_folder() / "office_caltech", data_folder(), domain_folders=True)
    cub, office = "cub_sample_dino", feature_file(folder / "office.npz", offices, Encoder())
    estimators = ("silhouette", "ward", "brent", "split_merge", "finch")
    counters = [{"name": "kmeans", "label": f"kmeans by {name}", "count": name} for name in estimators]
    names = {"naming.vocabulary": sources.load("cub", data_folder()).classes, "data.classes": 20}
    return {
        "GCD, CUB sample": job(cub, "gcd simgcd gpc cms selex", {}),
        "NCD, CUB sample": job(cub, "rankstats uno dtc", {"data.unlabelled": "novel"}),
        "Three stages, CUB sample": job(cub, "promptccd grow-and-merge frost happy simgcd", STAGED),
        "Five clients, CUB sample": job(cub, "agcl fedossl simgcd", FIVE),
        "Five clients and three stages, CUB sample": job(cub, "gal", FIVE | STAGED),
        "On the fly, CUB sample": job(cub, "smile phe", {"stream": True, "categories": "estimate"}),
        "Labels from Amazon only, Office-Caltech": job(office, "hilo", {"data.labelled_domain": "0"}),
        "Imbalance 100, CIFAR-100": job("cifar100_dino", "bacon", {"data.imbalance": 100}, rounds=10),
        "Five shots, CUB sample": job(cub, "prototypes", {"data.shots": 5}),
        "Semantic, 20 classes of CUB": ("semantic_cub", names | {"categories": "given"}),
        "Unknown count, CUB sample": job(
            cub, "", {"methods": ["tally", *counters], "categories": "estimate"}
        ),
        "`open_world`, 30 classes of CUB": ("open_world", {"data.classes": 30, "encoder.name": None}),
    }


def run() -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        planned = jobs(Path(folder))
        found = simulate_all(list(planned.values()))
    rows = [
        [title * (place == 0), f"`{entry['method']}`", *cells(entries, entry["method"], *SHOWN)]
        for title, entries in zip(planned, found, strict=True)
        for place, entry in enumerate(entries)
    ]
    return Finding(["Setting", "Method", *SHOWN], rows)
