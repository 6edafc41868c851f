"""The bank's size, and memory

The first rows are two epochs of SimGCD on the CUB sample's first 20 classes, with DINOv2 ViT-S/14 at 112
pixels, from a warm cache. Memory is the command's peak apart from the bank, which is mapped, so the system
keeps only as much of it as there is room for. The last rows multiply one encoded view of DINO ViT-B/16 in
bf16 by CIFAR-100's 50,000 training images and 60,000 centre crops.
"""

import tempfile

import numpy as np

from benchmarks.common import DINO, SMALL_PIXELS, Finding, run_command
from fedcd.data import sources
from fedcd.data.dataset import Dataset
from fedcd.encoders.encoded import Encoded
from fedcd.encoders.hardware import choose_device
from fedcd.encoders.settings import Encoder
from fedcd.folders import data_folder


def row(data: str, encoded: Encoded, images: int, trained: int, memory: str = "") -> list[str]:
    view, settings = encoded.images.view_bytes(1), encoded.settings
    size = view * (images + int(settings.views) * trained)
    return [data, f"{settings.views}, {settings.bank}", f"{view / 1e3:.0f}", f"{size / 1e9:.1f}", memory]


def trained_row(dataset: Dataset, views: int) -> list[str]:
    chosen = np.flatnonzero(dataset.labels < SMALL_PIXELS["data.classes"])
    encoder = Encoder(name=SMALL_PIXELS["encoder.name"], size=SMALL_PIXELS["encoder.size"], views=views)
    encoded = Encoded(dataset, chosen, encoder, choose_device())
    trained = np.flatnonzero(dataset.train[chosen])
    encoded.samples(1, trained)
    settings = SMALL_PIXELS | {"methods.simgcd.rounds": 2, "encoder.views": views}
    with tempfile.TemporaryDirectory() as out:
        words = (f"--set={key}={value}" for key, value in settings.items())
        usage = run_command("simulate", "simgcd_cub", "--out", out, *words)
    return row("CUB", encoded, len(chosen), len(trained), f"{usage.private_bytes / 1e9:.2f}")


def run() -> Finding:
    dataset = sources.load("cub", data_folder())
    rows = [trained_row(dataset, views) for views in (2, 8, 16)]
    for views, bank in (8, "exact"), (8, "compact"), (2, "compact"):
        encoder = Encoder(name=DINO, views=views, bank=bank, precision="bf16")
        rows.append(
            row("CIFAR-100", Encoded(dataset, np.arange(1), encoder, choose_device()), 60_000, 50_000)
        )
    return Finding(["Data", "Views", "KB a view", "Bank, GB", "Memory, GB"], rows)
