from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from helpers import TINY_VIT, feature_file, image_folder

import fedcd
from fedcd.methods.base import Samples
from fedcd.runtime import ray_start
from fedcd.runtime.grid import simulation_grid
from fedcd.runtime.partition import Partition
from fedcd.scenario import Runtime

APP = f"{Path(__file__).with_name('apps.py')}:app"
KILLER = """
import os, signal
from pathlib import Path
from fedcd.methods.simgcd import SimGCD

class Killer(SimGCD):
    once: str = ""

    def report(self, lesson):
        if self.once and lesson.local.round == 2 and not Path(self.once).exists():
            Path(self.once).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().report(lesson)
"""


@pytest.fixture(scope="module")
def cluster():
    """Two nodes on loopback, started from this process, where the offline settings are in force."""
    ray = ray_start.offline_ray()
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    try:
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, resources={"TPU": 0}, wait=False)
        yield nodes.address
    finally:
        ray.shutdown()
        nodes.shutdown()


def ask(grid, **order):
    content = RecordDict({"order": ConfigRecord(order)})
    replies = grid.send_and_receive([Message(content, node, "train") for node in grid.get_node_ids()])
    return [
        reply.error.reason if reply.has_error() else tuple(reply.content["seen"].values())
        for reply in replies
    ]


@pytest.mark.parametrize("backend", ["local", "ray"])
def test_the_grid_keeps_order_and_state_through_errors_and_deaths(backend, tmp_path):
    clients, source = 300, Samples(torch.zeros(7, 1))
    partitions = [Partition(source, *[np.arange(client % 7)] * 6) for client in range(clients)]
    with simulation_grid(Runtime(backend=backend), clients, False, APP) as grid:
        grid.place(partitions)
        assert ask(grid) == [(client, 1) for client in range(clients)]
        assert "ValueError: no luck" in ask(grid, **{"raise": 3})[3]
        order = {"die": 5, "once": str(tmp_path / "died")} if backend == "ray" else {}
        assert ask(grid, **order) == [(client, 2 if client == 3 else 3) for client in range(clients)]
        assert (tmp_path / "died").exists() == (backend == "ray")
        ids = grid.push_messages(
            [Message(RecordDict({"order": ConfigRecord()}), grid.get_node_ids()[9], "train")]
        )
        assert [reply.content["seen"]["client"] for reply in grid.pull_messages(ids)] == [9]


def outcome(run):
    entries = [{key: value for key, value in entry.items() if key != "seconds"} for entry in run.runs]
    return entries, [(run.folder / entry["folder"] / "samples.csv").read_text() for entry in run.runs]


def test_backends_workers_and_a_killed_actor_do_not_change_the_result(tmp_path):
    (tmp_path / "mine.py").write_text(KILLER)
    small = {"rounds": 4, "width": 64}
    scenario = {
        "data": {"source": feature_file(tmp_path, classes=8, each=150, dimension=96, spread=9)},
        "clients": {"count": 5, "fraction": 0.6},
        "methods": ["tally", {"name": "agcl", **small}, {"name": f"{tmp_path / 'mine.py'}:Killer", **small}],
        "categories": "given",
    }
    serial = fedcd.simulate(
        scenario, {"runtime": {"backend": "local", "workers": 1}}, out=tmp_path / "serial"
    )
    threads = fedcd.simulate(
        scenario, {"runtime": {"backend": "local", "workers": 3}}, out=tmp_path / "threads"
    )
    on_ray = {"runtime.backend": "ray", "methods.2.once": str(tmp_path / "killed")}
    actors = fedcd.simulate(scenario, on_ray, out=tmp_path / "actors")
    assert outcome(serial) == outcome(threads) == outcome(actors) and (tmp_path / "killed").exists()


def test_a_joined_cluster_needs_no_shared_disk(tmp_path, cluster, monkeypatch):
    from fedcd.encoders.views import Views

    loaded = Views.loaded
    # The actors get views with no path to the cache, so they could not read it if they tried.
    monkeypatch.setattr(Views, "loaded", lambda *given: Views(**vars(loaded(*given)) | {"chunks": []}))
    scenario = {
        "data": {"source": image_folder(tmp_path / "images")},
        "clients": {"count": 3},
        "encoder": TINY_VIT,
        "methods": [{"name": "gcd", "rounds": 2, "width": 32}],
        "categories": "given",
    }
    joined = fedcd.simulate(scenario, {"runtime.address": cluster}, out=tmp_path / "joined")
    assert outcome(joined) == outcome(fedcd.simulate(scenario, out=tmp_path / "local"))
    with pytest.raises(fedcd.InputError, match="room for 2"):
        fedcd.simulate(scenario, {"runtime": {"address": cluster, "workers": 3}}, out=tmp_path / "greedy")


def test_requests_that_cannot_be_met_fail_at_once(tmp_path):
    too_many = {"clients.count": 5000, "runtime": {"backend": "ray", "workers": 5000}}
    with pytest.raises(fedcd.InputError, match=r"runtime\.workers is 5000"):
        fedcd.simulate("quickstart", too_many, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_shares_of_a_gpu_are_counted_per_card():
    from fedcd.runtime.ray_actors import actors_that_fit

    assert actors_that_fit([{"CPU": 16, "GPU": 2}, {"CPU": 1, "GPU": 1}, {"CPU": 8}], gpus=0.4) == 5


def test_an_unchecked_ray_is_refused(monkeypatch):
    monkeypatch.setattr(ray_start, "CHECKED_SERIES", "1.0.")
    with pytest.raises(fedcd.RunError, match="offline"):
        ray_start.start_ray(None, 1)
