"""Real sites: in process through the same two apps, and once under `flwr run` on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fedcd.clients.app import app as client_app
from fedcd.server.app import app as server_app
from flwr.app import ConfigRecord, Context, Message, RecordDict
from helpers import TINY_VIT, blobs, image_folder
from wiretap import tap, uploads

import fedcd
from fedcd.deployment import write_app
from fedcd.results.files import read_tensors
from fedcd.runtime import OFFLINE_ENVIRONMENT
from fedcd.runtime.grid import simulation_grid
from fedcd.runtime.secure import protocol_settings
from fedcd.scenario import Runtime

CLASSES = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
KMEANS = {"name": "kmeans", "iterations": 2}


def simulate_and_deal(folder, sites, **settings):
    """Simulate, and give each site a table of what its twin held. Returns the run and the node configs."""
    x, y = blobs(each=50, dimension=8)
    table = pd.DataFrame(x, columns=list("abcdefgh")).assign(
        label=CLASSES[y], id=[f"s{n}" for n in range(len(y))]
    )
    table.to_csv(folder / "all.csv", index=False)
    scenario = {
        "data": {"source": str(folder / "all.csv"), "known": 3},
        "clients": {"count": sites, "beta": 1},
    }
    run = fedcd.simulate(scenario, settings, out=folder / "simulated")
    held = run.assignments.query("role != 'test'").merge(table, on="id")
    held.loc[held.role != "labelled", "label"] = ""
    configs = []
    for client, own in held.groupby("client"):
        columns = ["id", "label", *"abcdefgh", *["stage"] * ("stages" in settings)]
        if client == 1:  # a site with habits of its own
            own, columns = own.assign(label=own.label.str.upper()), columns[::-1]
        own[columns].to_csv(folder / f"{client}.csv", index=False)
        configs.append(
            {"site": f"site{client}", "data": f"{folder}/{client}.csv", "out": f"{folder}/out{client}"}
        )
    return run, configs


def written(folder, sites, **settings):
    (folder / "scenario.json").write_text(json.dumps({"clients": {"count": sites}, **settings}))
    return write_app(folder / "scenario.json", [], folder / "app")


def deploy(folder, configs, **settings):
    written(folder, len(configs), **settings)
    config = tomllib.loads((folder / "app/pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    with simulation_grid(Runtime(backend="local", workers=1), len(configs), False) as grid:
        for node, node_config in enumerate(reversed(configs), 500):
            grid.contexts[node], grid.worker_of[node] = Context(1, node, node_config, RecordDict(), {}), 0
        grid.serve(server_app, config | {"out": str(folder / "deployed")})
    return fedcd.load(folder / "deployed")


def assert_same(simulated, deployed, folder, stage=0):
    first, second = (
        read_tensors(run.trial_folder() / f"stage-{stage}.safetensors")[0] for run in (simulated, deployed)
    )
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)
    assigned = pd.concat(map(pd.read_csv, folder.glob("out*/run-*/stage-*.csv"))).set_index("id")
    expected = simulated.assignments.query("role != 'test'").set_index("id")
    assert assigned.category_id.sort_index().to_dict() == expected.category.sort_index().to_dict()
    assert deployed.runs[0]["privacy"] == simulated.runs[0]["privacy"]


def test_three_sites_aggregate_securely_by_default_and_match_the_simulation(tmp_path, monkeypatch):
    settings = {"methods": [KMEANS], "stages": {"count": 1}, "categories": 6}
    simulated, configs = simulate_and_deal(tmp_path, 3, **settings, privacy={"secure_aggregation": True})
    for stage, rows in pd.read_csv(tmp_path / "2.csv").groupby("stage"):
        rows.drop(columns="stage").to_csv(tmp_path / f"2-{stage}.csv", index=False)
    configs[2]["data"] = f"{tmp_path}/2-{{stage}}.csv"
    heard = tap(monkeypatch)
    deployed = deploy(tmp_path, configs, **settings)

    assert_same(simulated, deployed, tmp_path, stage=1)
    assert not any(any(reply.content.array_records.values()) for _, reply in heard)
    assert not any(reply.content for message, reply in heard if message.metadata.message_type == "evaluate")
    found = deployed.predict(tmp_path / "all.csv")
    assert (
        set(found.category) == {"ant", "bee", "cat", "new-1", "new-2", "new-3"}
        and found.fits_none.mean() < 0.05
    )
    assert deployed.predict(np.full((1, 8), 99.0)).fits_none.all()
    assert (deployed.folder / "report.html").exists() and not list(deployed.folder.rglob("*.csv"))


def test_two_sites_withhold_by_default_and_match_the_simulation(tmp_path, monkeypatch, capsys):
    simulated, configs = simulate_and_deal(tmp_path, 2, privacy={"min_group": 5})
    heard, _ = tap(monkeypatch), capsys.readouterr()
    assert_same(simulated, deploy(tmp_path, configs), tmp_path)
    counts = np.concatenate([sums["counts"] for sums in uploads(heard, "sums") if "counts" in sums])
    assert counts[counts > 0].min() >= 5 and "exactness is lost" in capsys.readouterr().err


@pytest.fixture
def configs(tmp_path):
    return simulate_and_deal(tmp_path, 3, methods=[KMEANS])[1]


def again(message, config, state=None):
    context = Context(1, message.metadata.dst_node_id, config, RecordDict() if state is None else state, {})
    return client_app(message, context)


def test_a_site_protects_itself_whatever_it_is_asked(tmp_path, configs, monkeypatch):
    heard, unprotected = tap(monkeypatch), {"secure_aggregation": False, "min_group": 1}
    deploy(tmp_path, [each | {"min-group": 1} for each in configs], methods=[KMEANS], privacy=unprotected)
    message, reply = [pair for pair in heard if pair[0].content["config"].get("step") == "fragment_sums"][-3]
    assert 1 in uploads([(message, reply)], "sums")[0]["counts"]

    counts = uploads([(message, again(message, configs[0]))], "sums")[0]["counts"]
    assert counts[counts > 0].min() >= 5
    for required in ("secure_aggregation", "epsilon"):
        assert "requires" in again(message, configs[0] | {"require": required}).error.reason
    for weakness in ({"threshold": 1}, {"mod_range": 2}, {"sample_num": 2}):
        setup = ConfigRecord({"stage": "setup", "sample_num": 3, **protocol_settings(3)} | weakness)
        request = Message(RecordDict({"secaggplus_configs": setup}), 500, "train")
        assert "weakened" in again(request, configs[0]).error.reason


def test_a_site_draws_its_own_noise_and_keeps_its_own_accounts(tmp_path, configs, monkeypatch):
    pytest.importorskip("dp_accounting")
    heard, privacy = tap(monkeypatch), {"epsilon": 8, "secure_aggregation": False}
    run = deploy(tmp_path, configs, privacy=privacy, data={"known": ["ant", "bee", "cat"]})
    assert run.runs[0]["privacy"]["epsilon"] <= 8 and not run.runs[0]["privacy"]["simulated"]
    assert json.loads(heard[0][1].content["survey"]["json"])["labelled"] == [[]]

    message = next(each for each, _ in heard if "sum_products" in each.content["config"].get("step", ""))
    state = RecordDict()
    replies = [again(message, configs[0], state) for _ in range(5)]
    first, second = uploads([(message, reply) for reply in replies[:2]], "sums")
    assert (first["products"] != second["products"]).all()
    assert "budget is spent" in replies[-1].error.reason
    assert "at most 2" in again(message, configs[0] | {"max-epsilon": 2}).error.reason


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda table: table.drop(columns="a"), "differ in their feature columns"),
        (lambda table: table.assign(stage=np.arange(len(table)) % 2), "stage column"),
        (lambda table: table.assign(id="a secret"), "InputError; the site's log says more$"),
    ],
)
def test_a_site_with_unfit_data_stops_the_run_without_quoting_it(tmp_path, configs, change, complaint):
    change(pd.read_csv(configs[0]["data"])).to_csv(configs[0]["data"], index=False)
    with pytest.raises((fedcd.InputError, fedcd.RunError), match=complaint):
        deploy(tmp_path, configs)


def test_sites_with_image_folders_train_a_network(tmp_path):
    configs = []
    for name, classes in (("north", 2), ("south", 3)):
        folder = image_folder(tmp_path / name, classes, each=6)
        (folder / f"class{classes - 1}").rename(folder / "unlabelled")
        configs.append({"site": name, "data": str(folder), "out": str(tmp_path / f"out-{name}")})
    method = {"name": "simgcd", "rounds": 1, "width": 8}
    run = deploy(tmp_path, configs, methods=[method], categories=3, encoder=TINY_VIT)
    assigned = pd.read_csv(tmp_path / "out-south/run-1/stage-0.csv").query("id.str.startswith('unlabelled')")
    assert run.predict(tmp_path / "south/unlabelled").category.tolist() == assigned.category.tolist()
    assert [each["name"] for each in run.results["categories"]] == ["class0", "class1", "new-1"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"clients": {}}, "clients.count"),
        ({"categories": "given"}, "true count"),
        ({"privacy": {"secure_aggregation": True}}, "needs 3 clients"),
        ({"privacy": {"epsilon": 1}}, "data.known"),
    ],
)
def test_what_sites_cannot_run_is_refused(tmp_path, settings, complaint):
    with pytest.raises(fedcd.InputError, match=complaint):
        written(tmp_path, 2, **settings)
    assert not (tmp_path / "app").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*command, **options):
    """Asked to stop, Flower's daemons end the processes that they started."""
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()


def wait_for(port, process):
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    pytest.fail("the SuperLink did not start")


def test_flwr_run_on_loopback_matches_the_simulation(tmp_path):
    # Every message starts a process that imports PyTorch, so this is the method with the fewest.
    settings = {"methods": [{"name": "simgcd", "rounds": 2, "width": 8}], "categories": 6}
    simulated, configs = simulate_and_deal(tmp_path, 2, **settings, privacy={"min_group": 5})
    assert "exactness is lost" in written(tmp_path, 2, **settings)
    port = free_port()
    (tmp_path / "config.toml").write_text(
        f'[superlink.loop]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    environment = os.environ | OFFLINE_ENVIRONMENT
    environment |= {
        "FLWR_HOME": str(tmp_path),
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    local, options = ("--insecure", "--host", "127.0.0.1"), {"env": environment, "cwd": tmp_path}
    with ExitStack() as stack:
        wait_for(
            port, stack.enter_context(running("flower-superlink", *local, "--port", str(port), **options))
        )
        for config in configs:
            node_config = " ".join(f"{key}='{value}'" for key, value in config.items())
            flags = (
                "--superlink",
                f"127.0.0.1:{port}",
                "--port",
                str(free_port()),
                "--node-config",
                node_config,
            )
            stack.enter_context(running("flower-supernode", *local, *flags, **options))
        command = "flwr", "run", "app", "loop", "--stream", "--run-config", "out='deployed' timeout=300"
        subprocess.run(command, check=True, timeout=900, **options)
    assert_same(simulated, fedcd.load(tmp_path / "deployed"), tmp_path)
