"""Clustering

On CIFAR-100's 50,000 unit-length training features.

- k-means: 100 clusters, two starts of 20 iterations each, with the standard 20,000 labels for fedcd.
- The count: GCD's Brent search between 80 and 1,000 over scikit-learn's KMeans (one start, at most 20
  iterations), against the `kmeans` method's whole run with each estimator. The true count is 100. Of these
  only `ward` comes within one of it; so does `tally`, the default, as [accuracy](accuracy.md#tally) shows.
- Ward and FINCH: on the first 25,000 points against SciPy's Ward, and then alone on all of them, for which
  SciPy would need 20 GB. Memory is what a call adds to the process at its peak.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import ward
from scipy.optimize import minimize_scalar
from sklearn.cluster import KMeans

import fedcd
from benchmarks.common import Finding, seconds
from fedcd.clustering.counting import ESTIMATORS
from fedcd.clustering.finch import finch
from fedcd.clustering.kmeans import semi_supervised_kmeans
from fedcd.clustering.ward import ward_merges
from fedcd.data import sources
from fedcd.data.split import Role, make_split
from fedcd.data.split_settings import Data, Dealing
from fedcd.folders import data_folder
from fedcd.methods.base import Samples, Stage
from fedcd.methods.direct import fit_stage
from fedcd.methods.kmeans import KMeans as FederatedKMeans

SCIPY_POINTS = 25_000


def row(task: str, baseline: float | None, ours: float, memory: tuple[str, str] = ("", "")) -> list[str]:
    return [
        task,
        f"{baseline:.1f}" if baseline else "",
        f"{ours:.1f}",
        f"{baseline / ours:.1f}x" if baseline else "",
        *memory,
    ]


def counting_rows(points: torch.Tensor, labels: torch.Tensor) -> list[list[str]]:
    labelled, counts = (labels >= 0).numpy(), []

    def error(count: float) -> float:
        found = KMeans(int(count), n_init=1, max_iter=20, random_state=0).fit_predict(points.numpy())
        return -fedcd.accuracy(labels[labelled], found[labelled], []).all

    def search() -> None:
        counts.append(
            int(minimize_scalar(error, bounds=(80, 1000), method="bounded", options={"xatol": 1}).x)
        )

    def estimate(name: str) -> None:
        state = fit_stage(
            FederatedKMeans(count=name), {}, Stage(0, 0, 80, None, 768), Samples(points), labels
        )
        counts.append(len(state["centres"]))

    baseline, rows = seconds(search), []
    for name in ESTIMATORS:
        took = seconds(lambda name=name: estimate(name))
        rows.append(row(f"The count by `{name}`: {counts[-1]}, against {counts[0]}", baseline, took))
    return rows


def measured(work: Callable[[], Any]) -> tuple[float, str]:
    """Seconds and gigabytes. Linux only, since it reads memory from /proc."""

    def peak() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    return seconds(work), f"{(peak() - before) / 1e9:.1f}"


def tree_rows(points: torch.Tensor) -> list[list[str]]:
    stock = measured(lambda: ward(points.numpy())) if len(points) <= SCIPY_POINTS else (None, "")
    ours = {
        "Ward": measured(lambda: ward_merges(points, torch.ones(len(points)))),
        "FINCH": measured(lambda: finch(points)),
    }
    return [
        row(f"{name}, {len(points):,} points", stock[0], took, (stock[1], memory))
        for name, (took, memory) in ours.items()
    ]


def run() -> Finding:
    dataset = sources.load("cifar100_dino", data_folder())
    split = make_split(dataset, Data(source=""), None, Dealing(), 0)
    trained = split.role != Role.TEST
    points = torch.nn.functional.normalize(
        torch.from_numpy(np.asarray(dataset.samples)[split.rows[trained]]).float()
    )
    labels, draws = torch.from_numpy(split.labels[trained]), torch.Generator().manual_seed(0)
    stock = seconds(lambda: KMeans(100, n_init=2, max_iter=20, tol=0, random_state=0).fit(points.numpy()))
    rows = [row("k-means", stock, seconds(lambda: semi_supervised_kmeans(points, labels, 100, draws, 2, 20)))]
    rows += counting_rows(points, labels)
    rows += tree_rows(points[:SCIPY_POINTS]) + tree_rows(points)
    return Finding(["Task", "Baseline, s", "fedcd, s", "Speed-up", "Baseline, GB", "fedcd, GB"], rows)
