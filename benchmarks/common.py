"""What the benchmarks share: timing, running scenarios, and the form of a finding."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import fedcd
from fedcd.data.dataset import Dataset
from fedcd.encoders.encoded import Encoded
from fedcd.encoders.hardware import choose_device, has_fast_bf16
from fedcd.encoders.settings import Encoder
from fedcd.results.tables import COLUMNS, Entry, cell

DINO = "vit_base_patch16_224.dino"
SEEDS = [0, 1, 2]
SMALL_PIXELS = {"data.classes": 20, "encoder.name": "vit_small_patch14_dinov2.lvd142m", "encoder.size": 112}
"""Few and small enough for two cores to run every block at every step."""
Job = tuple[Any, dict[str, Any]]
"""A scenario and its overrides."""


@dataclass
class Finding:
    header: list[str]
    rows: list[list[str]]


def hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    cores, bf16 = torch.get_num_threads(), has_fast_bf16(torch.device("cpu"))
    return f"{cores} core{'s' * (cores > 1)} of {name} {'with' if bf16 else 'without'} bf16"


def seconds(work: Callable[[], Any], repeats: int = 1, warm: bool = False) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats + warm):
        began = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[warm:])


def simulate(job: Job) -> list[Entry]:
    """With $BENCHMARK_RUNS set, run folders are kept there, and a stopped benchmark resumes."""
    if kept := os.environ.get("BENCHMARK_RUNS"):
        return fedcd.simulate(
            *job, out=Path(kept, sha256(repr(job).encode()).hexdigest()[:12]), resume=True
        ).runs
    with tempfile.TemporaryDirectory() as folder:
        return fedcd.simulate(*job, out=folder).runs


def simulate_all(jobs: Sequence[Job]) -> list[list[Entry]]:
    """One job leaves most of a GPU idle, so there they run side by side once the first fills the cache."""
    if not torch.cuda.is_available():
        return [simulate(job) for job in jobs]
    first = simulate(jobs[0])
    torch.cuda.empty_cache()
    workers = int(os.environ.get("BENCHMARK_JOBS", 6))
    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (2,)) as pool:
        return [first, *pool.map(simulate, jobs[1:])]


def cells(entries: Sequence[Entry], method: str, *titles: str) -> list[str]:
    """A method's mean and spread over seeds, in the named columns of the results table."""
    columns = {column.title: column for column in COLUMNS}
    return [
        cell([entry for entry in entries if entry["method"] == method], columns[title]) for title in titles
    ]


@dataclass
class Usage:
    seconds: float
    private_bytes: int
    """The peak over all the command's processes together, apart from mapped files."""


def run_command(*words: Any) -> Usage:
    """Run `fedcd WORDS...` as a user would. Linux only, since it reads memory from /proc."""
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "fedcd", *map(str, words)], stdout=sys.stderr)
    while True:
        try:
            status = process.wait(0.25)
        except subprocess.TimeoutExpired:
            peak = max(peak, private_bytes(process.pid))
            continue
        if status:
            raise RuntimeError(f"fedcd {words} ended with status {status}")
        return Usage(time.perf_counter() - began, peak)


def private_bytes(process: int) -> int:
    try:
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        children = [
            child
            for path in Path(f"/proc/{process}/task").glob("*/children")
            for child in path.read_text().split()
        ]
    except OSError:  # it has just ended
        return 0
    own = sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))
    return own + sum(private_bytes(int(child)) for child in children)


def synthetic(samples: int, classes: int, dimension: int = 768) -> tuple[np.ndarray, np.ndarray]:
    """Float16 features of overlapping Gaussian classes, whose means vary in 128 directions."""
    draws = torch.Generator().manual_seed(0)
    means = torch.randn(classes, 128, generator=draws) @ torch.randn(128, dimension, generator=draws) / 40
    y = torch.randint(classes, (samples,), generator=draws)
    x = torch.empty(samples, dimension, dtype=torch.float16)
    for block, labels in zip(x.split(10_000), y.split(10_000), strict=True):
        block.copy_(means[labels] + torch.randn(block.shape, generator=draws))
    return x.numpy(), y.numpy()


def feature_file(path: Path, dataset: Dataset, encoder: Encoder, chosen: Any = True) -> Path:
    """The features of the `chosen` training samples, on which a trained method learns only a head."""
    rows = np.flatnonzero(dataset.train & chosen)
    features = Encoded(dataset, rows, encoder, choose_device()).features.numpy()
    domain = {} if dataset.domain is None else {"domain": dataset.domain[rows]}
    np.savez(path, x=features, y=dataset.labels[rows], classes=dataset.classes, **domain)
    return path


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, FEDCD_CACHE=folder):
        yield
