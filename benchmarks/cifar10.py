"""A sample of CIFAR-10

As above, with five known classes, `precision: int8` and 30 epochs, on **300 training images of each class**:
encoding all 50,000 takes hours on two cores. The published figures are for the whole, so they are a guide and
not a comparison. None of fedcd's defaults was chosen on CIFAR-10 (Krizhevsky, 2009).
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import DINO, SEEDS, Finding, cells, feature_file, simulate
from benchmarks.published import SHOWN, beside
from fedcd.data import sources
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder

PUBLISHED = {"tally": "98.5", "gcd": "91.5 / 97.9 / 88.2", "simgcd": "97.1 / 95.1 / 98.1"}
IMAGES_A_CLASS = 300


def run() -> Finding:
    dataset = sources.load("cifar10", data_folder())
    chosen = np.zeros(len(dataset), bool)
    for label in range(len(dataset.classes)):
        chosen[np.flatnonzero(dataset.train & (dataset.labels == label))[:IMAGES_A_CLASS]] = True
    with tempfile.TemporaryDirectory() as folder:
        source = feature_file(
            Path(folder, "cifar10.npz"), dataset, Encoder(name=DINO, precision="int8"), chosen
        )
        data = {"source": str(source), "known": 5}
        finding = beside(PUBLISHED, data, entropy_weight=1, epochs=30)
        found = simulate(({"data": data}, {"seeds": SEEDS}))
    counted = f"`tally`, finding {cells(found, 'tally', 'Clusters')[0]} categories"
    finding.rows.insert(1, [counted, *cells(found, "tally", *SHOWN), ""])
    return finding
