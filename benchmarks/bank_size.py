"""The bank's size, and memory

Four epochs of `simgcd_cub` on the CUB sample's first 20 classes, from a warm cache. Memory is the command's
peak apart from the bank, which is mapped, so the system keeps only as much of it as there is room for. The
last column is CIFAR-100's 50,000 training images at that size of view, with the centre crops of all 60,000.
"""

import tempfile

import numpy as np

from benchmarks.common import DINO, Finding, run_command
from fedcd.data import sources
from fedcd.encoders.encoded import Encoded
from fedcd.encoders.hardware import choose_device
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder

BANKS = (2, "exact"), (8, "exact"), (32, "exact"), (8, "compact")


def run() -> Finding:
    dataset, rows = sources.load("cub", data_folder()), []
    chosen = np.flatnonzero(dataset.labels < 20)
    for views, bank in BANKS:
        encoded = Encoded(dataset, chosen, Encoder(name=DINO, views=views, bank=bank), choose_device())
        trained, view = np.flatnonzero(dataset.train[chosen]), encoded.images.view_bytes(1)
        encoded.views(1, trained)
        settings = (
            "data.classes=20",
            "methods.simgcd.rounds=4",
            f"encoder.views={views}",
            f"encoder.bank={bank}",
        )
        with tempfile.TemporaryDirectory() as out:
            usage = run_command(
                "simulate", "simgcd_cub", "--out", out, *(f"--set={each}" for each in settings)
            )
        sizes = (
            view * (len(chosen) + views * len(trained)),
            usage.private_bytes,
            view * (60_000 + views * 50_000),
        )
        rows.append([f"{views}, {bank}", f"{view / 1e3:.0f}", *(f"{size / 1e9:.1f}" for size in sizes)])
    return Finding(["Views", "KB a view", "Bank, GB", "Memory, GB", "CIFAR-100's bank, GB"], rows)
