"""Round overhead

One empty message to every client and every reply back: the median of five rounds after a first, untimed one.
The baseline is Flower's own simulation runtime with one Ray actor per core.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks import empty_app
from benchmarks.common import Finding
from fedcd.methods.base import Samples
from fedcd.runtime.grid import simulation_grid
from fedcd.runtime.partition import Partition
from fedcd.runtime.ray_start import LOCAL_START, offline_ray
from fedcd.scenario import Runtime


def stock(clients: int) -> float:
    offline_ray()
    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    server, found = ServerApp(), []
    server.main()(lambda grid, _: found.append(empty_app.round_seconds(grid, clients)))
    backend = {
        "init_args": LOCAL_START | {"num_cpus": os.cpu_count(), "num_gpus": 0},
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    }
    run_simulation(server, empty_app.app, clients, backend_config=backend)
    return found[0]


def ours(clients: int, backend: str) -> float:
    with simulation_grid(Runtime(backend=backend), clients, False, f"{empty_app.__file__}:app") as grid:
        grid.place([Partition(Samples(torch.zeros(0, 1)), *[np.arange(0)] * 6)] * clients)
        return empty_app.round_seconds(grid, clients)


def run() -> Finding:
    rows = []
    for clients in (5, 100, 1000):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            baseline = fresh.submit(stock, clients).result()
        times = [ours(clients, backend) for backend in ("ray", "local")]
        rows.append(
            [
                f"{clients:,}",
                f"{1000 * baseline:,.0f}",
                *(f"{1000 * time:.1f} ({baseline / time:.0f}x)" for time in times),
            ]
        )
    return Finding(["Clients", "Flower, ms", "fedcd on Ray, ms", "fedcd in-process, ms"], rows)
