"""Beside published figures

DINO ViT-B/16, centralized, with half the images of the first 80 classes of CIFAR-100, or the first 5 of
CIFAR-10, labelled. Ours are over three seeds, with the count given unless it is shown. CIFAR-10 is encoded
with `precision: int8`, and none of fedcd's defaults was chosen on it.

Every published row trains the last block for 200 epochs, and several chose their checkpoint with test labels.
Our `gcd` and `simgcd` learn **only a head**, 256 wide, for 5 epochs, from neighbours in place of image
augmentation; Tally trains only its linear head, and has the best published figure beside it.
"""

import tempfile
from pathlib import Path

from benchmarks.common import DINO, SEEDS, Finding, cells, feature_file, simulate
from fedcd.data import sources
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder

PUBLISHED = {
    "CIFAR-100": {"tally": "85.2", "gcd": "73.0 / 76.2 / 66.5", "simgcd": "80.1 / 81.2 / 77.8"},
    "CIFAR-10": {"tally": "98.5", "gcd": "91.5 / 97.9 / 88.2", "simgcd": "97.1 / 95.1 / 98.1"},
}
SHOWN = "All", "Old", "New"


def rows(title: str, data: dict, entropy_weight: float) -> list[list[str]]:
    short = {"rounds": 5, "width": 256}
    methods = ["tally", {"name": "gcd"} | short, {"name": "simgcd", "entropy_weight": entropy_weight} | short]
    found = simulate(({"data": data, "methods": methods, "categories": "given"}, {"seeds": SEEDS}))
    return [
        [title * (name == "tally"), f"`{name}`", *cells(found, name, *SHOWN), PUBLISHED[title].get(name, "")]
        for name in (*PUBLISHED[title], "kmeans")
    ]


def run() -> Finding:
    table = rows("CIFAR-100", {"source": "cifar100_dino"}, entropy_weight=4)
    with tempfile.TemporaryDirectory() as folder:
        dataset, encoder = sources.load("cifar10", data_folder()), Encoder(name=DINO, precision="int8")
        data = {"source": str(feature_file(Path(folder, "cifar10.npz"), dataset, encoder)), "known": 5}
        table += rows("CIFAR-10", data, entropy_weight=1)
        found = simulate(({"data": data}, {"seeds": SEEDS}))
    counted = f"`tally`, finding {cells(found, 'tally', 'Clusters')[0]}"
    table.append(["", counted, *cells(found, "tally", *SHOWN), ""])
    return Finding(["Data", "Method", *SHOWN, "Published"], table)
