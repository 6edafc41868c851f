"""Runs a simulation's trials in turn, and keeps `results.json` up to date as each one ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fedcd.encoders.encoded import Encoded
from fedcd.encoders.hardware import choose_device
from fedcd.experiments import Experiment
from fedcd.outcomes import run_alone, run_together
from fedcd.progress import console
from fedcd.results import folder as layout
from fedcd.results.files import read_json, write_json
from fedcd.results.report import write_report
from fedcd.results.tables import progress_line, sweep_suffix
from fedcd.runtime.grid import SimulationGrid, choose_backend, simulation_grid
from fedcd.runtime.plan import Recipe
from fedcd.trials import Trial


@dataclass
class Conductor:
    experiments: list[Experiment]
    folder: Path

    def __post_init__(self) -> None:
        self.encodings = [encoding_for(experiment) for experiment in self.experiments]

    def machine(self) -> list[dict[str, Any]]:
        """What results depend on besides the scenario and the data."""
        return [encoded.describe() for encoded in self.encodings]

    def run(self, about: str | None) -> None:
        summary = {"kind": "simulation", "about": about, "data": self.experiments[0].describe()}
        runs: list[dict[str, Any]] = []
        for experiment in self.experiments:
            for entry in self.entries(experiment, self.encodings.pop(0)):
                runs.append(entry)
                console.print(progress_line(entry))
                write_json(self.folder / layout.RESULTS, summary | {"finished": False, "runs": runs})
        write_json(self.folder / layout.RESULTS, summary | {"finished": True, "runs": runs})
        write_report([self.folder], self.folder / layout.REPORT)

    def entries(self, experiment: Experiment, encoded: Encoded) -> Iterator[dict[str, Any]]:
        scenario, first = experiment.scenario, next(iter(experiment.splits.values()))
        swept = sweep_suffix(experiment.choice)
        with ExitStack() as stack:

            @cache
            def grid() -> SimulationGrid:
                """Started only when a trial has work left, and after its encoding."""
                cuda = encoded.device.type == "cuda"
                return stack.enter_context(simulation_grid(scenario.runtime, first.clients, cuda))

            runners: dict[str, Callable[..., dict[str, Any]]] = {"": run_together}
            if scenario.clients.alone:
                runners[" (alone)"] = run_alone
            for label, entry in scenario.labelled_methods().items():
                for suffix, runner in runners.items():
                    for seed, split in experiment.splits.items():
                        name = f"{layout.trial_name(label + suffix + swept)}-seed{seed}"
                        folder = self.folder / "trials" / name
                        if not (folder / layout.TRIAL_RESULT).exists():
                            trial = Trial(
                                encoded, split, Recipe(name=entry.name, options=entry.options), seed, folder
                            )
                            found = runner(trial, experiment, grid, f"{label}{suffix}{swept}, seed {seed}")
                            head = {"method": label + suffix, "seed": seed}
                            write_json(folder / layout.TRIAL_RESULT, head | found | marks(experiment, trial))
                        yield {
                            key: value
                            for key, value in read_json(folder / layout.TRIAL_RESULT).items()
                            if key != "format"
                        }


def encoding_for(experiment: Experiment) -> Encoded:
    scenario = experiment.scenario
    device = choose_device(scenario.runtime.device)
    choose_backend(scenario.runtime, next(iter(experiment.splits.values())).clients, device.type == "cuda")
    reaches = tuple(
        Recipe(name=entry.name, options=entry.options).build().reach for entry in scenario.methods
    )
    return Encoded(experiment.dataset, experiment.rows, scenario.encoder, device, reaches)


def marks(experiment: Experiment, trial: Trial) -> dict[str, Any]:
    """What a reader must know before comparing this result with another."""
    scenario, data, trains = experiment.scenario, experiment.describe(), trial.recipe.build().reach > 0
    on_pixels = trains and trial.samples.views is not None
    return {
        "data": data["name"],
        "subset": data["subset"],
        "classes": trial.split.classes_met(experiment.dataset.labels, trial.split.stages - 1),
        "categories": scenario.categories,
        "trained": "blocks" if on_pixels else "head" if trains else "nothing",
        "views": scenario.encoder.views if on_pixels else None,
        "sweep": experiment.choice,
        "folder": f"trials/{trial.folder.name}",
    }
