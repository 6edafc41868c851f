"""The work of `discover`: a trial to calibrate on, the trial itself, and the files that users read."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from fedcd.assignments import assignment_columns, like_the_run, readable_rows, require_same_weights, respelled
from fedcd.calibration import FEWEST_HELD_OUT, fit_temperature, with_samples_held_out
from fedcd.data.dataset import UNLABELLED, Dataset
from fedcd.data.digest import digest
from fedcd.data.split import Role, Split
from fedcd.data.spreadsheet import write_csv
from fedcd.data.vocabulary import Vocabulary
from fedcd.encoders.encoded import Encoded
from fedcd.encoders.hardware import choose_device
from fedcd.errors import InputError
from fedcd.experiments import require_possible_total, spread_total
from fedcd.methods.scd import SCD
from fedcd.methods.streaming import Streamed
from fedcd.naming import Namer
from fedcd.predictor import Names, Predictor, category_names
from fedcd.results import folder as layout
from fedcd.results.checkpoints import Checkpoint, Position
from fedcd.results.files import write_json, write_text
from fedcd.results.report import write_report
from fedcd.run import Run
from fedcd.runtime.grid import SimulationGrid, simulation_grid
from fedcd.runtime.plan import Recipe
from fedcd.scenario import Scenario
from fedcd.trials import Trial

TRIAL = "trials/tally"


class Discoverer:
    def __init__(
        self, dataset: Dataset, scenario: Scenario, earlier: Run | None, vocabulary: Vocabulary | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.scenario, self.earlier, self.seed = scenario, earlier, scenario.seeds[0]
        self.before = earlier.predictor() if earlier else None
        self.recipe = Recipe(name="tally")
        if self.before:
            dataset = self.continued(dataset, self.before)
        elif dataset.kind == "features" and scenario.encoder.name:
            raise InputError(f"{dataset.name} holds features already, so it takes no encoder")
        rows, self.problems = readable_rows(dataset)
        self.encoded = Encoded(dataset, rows, scenario.encoder, choose_device(scenario.runtime.device))
        self.dataset, self.split = dataset, natural_split(dataset, rows)
        self.totals(self.split)
        if self.before:
            require_same_weights(self.encoded, self.before.header)

    def continued(self, dataset: Dataset, before: Predictor) -> Dataset:
        """Take over the earlier run's encoder and column names, and its spelling of the classes."""
        header, wanted = before.header, self.scenario.encoder.name
        if before.model.method.reach:
            raise InputError(
                "--from continues runs of methods on frozen features; this one trained a network"
            )
        if isinstance(before.model.method, Streamed | SCD):
            raise InputError("--from cannot continue a stream, or a run of scd")
        if wanted and wanted != header.encoder.name:
            raise InputError(
                f"the earlier run used the encoder '{header.encoder.name}', so this one cannot use '{wanted}'"
            )
        self.scenario.encoder = header.encoder
        self.recipe = header.recipe
        self.scenario.data.columns = header.columns | self.scenario.data.columns
        classes = respelled(dataset.classes, header.categories.names)
        return like_the_run(replace(dataset, classes=classes), header, before.model.stage.dimension)

    @property
    def earlier_names(self) -> Names:
        return self.before.header.categories if self.before else Names()

    def totals(self, split: Split) -> list[int | None]:
        total, earlier = self.scenario.categories, len(self.earlier_names.names)
        if not isinstance(total, int):
            return [None] * split.stages
        if total < earlier:
            raise InputError(f"categories is {total}, but the earlier run already has {earlier}")
        require_possible_total(total, split, earlier)
        return spread_total(total, split, earlier)

    def starting_point(self) -> Checkpoint:
        """The earlier run's last checkpoint, with its categories keyed by this data's classes."""
        if not self.earlier:
            return Checkpoint()
        last, names, classes = (
            Checkpoint.load(self.earlier.trial_folder()),
            self.earlier_names,
            self.dataset.classes,
        )
        label_of = {name: label for label, name in enumerate(classes)}
        categories = {
            label_of.get(name, len(classes) + category): category
            for category, name in enumerate(names.names)
            if names.known[category] or name in label_of
        }
        position = Position(stage=last.position.stage, count=last.position.count, categories=categories)
        return Checkpoint(position, last.state, last.counter, last.profile)

    def run(
        self, grid: SimulationGrid, split: Split, folder: Path, title: str, **plan: Any
    ) -> tuple[Trial, Checkpoint]:
        trial = Trial(self.encoded, split, self.recipe, self.seed, folder)
        self.starting_point().save(folder)
        return trial, trial.run(lambda: grid, self.totals(self.split), scored=False, title=title, **plan)

    def predictor(self, trial: Trial, finished: Checkpoint) -> Predictor:
        at = finished.position
        names = category_names(self.dataset.classes, at.categories, at.count, self.earlier_names)
        return Predictor.from_trial(trial, finished, names, self.scenario.data.columns)

    def calibrate(self, grid: SimulationGrid, predictor: Predictor, scratch: Path) -> float | None:
        """Fit again without some samples. Returns the accuracy on those of them that have labels."""
        header, split = predictor.header, with_samples_held_out(self.split, self.seed)
        if self.before:
            header.temperature, header.held_out = self.before.header.temperature, self.before.header.held_out
        if split is None:
            return None
        trial, finished = self.run(grid, split, scratch, "Calibrating")
        rehearsal, rows = self.predictor(trial, finished), split.rows[split.role == Role.TEST]
        shutil.rmtree(scratch)
        header.limits = np.maximum(header.limits, rehearsal.header.limits).tolist()
        rows = rows[self.dataset.labels[rows] != UNLABELLED]
        if len(rows) < FEWEST_HELD_OUT:
            return None
        expected = [finished.position.categories[label] for label in self.dataset.labels[rows]]
        right = torch.from_numpy(rehearsal.predict(trial.select(rows)).categories == expected)
        header.temperature = fit_temperature(rehearsal.model, trial.embed(rehearsal.model, rows), right)
        header.held_out = len(rows)
        return float(right.double().mean())

    def write(self, folder: Path) -> None:
        split, encoded = self.split, self.encoded
        cuda = encoded.device.type == "cuda"
        with (
            undone_on_failure(folder),
            simulation_grid(self.scenario.runtime, split.clients, cuda) as grid,
        ):
            trial, finished = self.run(
                grid, split, folder / TRIAL, "Discovering", events=folder / "tensorboard"
            )
            predictor = self.predictor(trial, finished)
            accuracy = self.calibrate(grid, predictor, folder / "trials/calibration")
            predictor.save(trial.folder)
            categories, suggested = self.write_assignments(folder, trial, finished, predictor)
            trial.write_gallery(folder / layout.GALLERY, predictor, categories, self.dataset.name)
            self.write_records(
                folder, predictor, categories, suggested, accuracy, finished.position.costs.seconds
            )
            write_report([folder], folder / layout.REPORT)

    def write_assignments(
        self, folder: Path, trial: Trial, finished: Checkpoint, predictor: Predictor
    ) -> tuple[np.ndarray, list[str | None] | None]:
        found, labelled = predictor.predict(trial.samples), self.split.role == Role.LABELLED
        categories = np.where(labelled, trial.predictions(finished)[0], found.categories)
        confidence, fits = np.where(labelled, 1, found.confidence), predictor.fits(found) | labelled
        names = predictor.header.categories
        suggested = None
        if self.vocabulary:
            suggested = Namer(self.vocabulary, self.encoded).suggest(self.split.rows, categories, names)
        columns = assignment_columns(
            self.dataset, self.split.rows, self.problems, names, categories, confidence, fits, suggested
        )
        write_csv(folder / layout.ASSIGNMENTS, columns)
        return categories, suggested

    def write_records(
        self,
        folder: Path,
        predictor: Predictor,
        categories: np.ndarray,
        suggested: list[str | None] | None,
        accuracy: float | None,
        seconds: float,
    ) -> None:
        dataset, header, names = self.dataset, predictor.header, predictor.header.categories
        settings = self.scenario.model_copy(update={"encoder": header.encoder}).model_dump(mode="json")
        write_text(folder / layout.SCENARIO, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        provenance = {"data": [digest(dataset, self.split.rows)], "machine": [self.encoded.describe()]}
        continues = str(self.earlier.folder.resolve()) if self.earlier else None
        write_json(
            folder / layout.PROVENANCE,
            provenance | {"from": continues, "packages": layout.package_versions()},
        )
        sizes = np.bincount(categories, minlength=len(names.names)).tolist()
        entry = {
            "method": self.recipe.name,
            "seed": self.seed,
            "clusters": len(sizes),
            "seconds": seconds,
            "folder": TRIAL,
        }
        write_json(
            folder / layout.RESULTS,
            {
                "kind": "discovery",
                "finished": True,
                "data": {
                    "name": dataset.name,
                    "kind": dataset.kind,
                    "samples": len(dataset),
                    "labelled": int((self.split.role == Role.LABELLED).sum()),
                    "unreadable": [f"{dataset.ids[row]}: {reason}" for row, reason in self.problems.items()],
                },
                "categories": [
                    {"name": name, "known": known, "samples": sizes[category]}
                    | ({} if suggested is None else {"suggested": suggested[category]})
                    for category, (name, known) in enumerate(zip(names.names, names.known, strict=True))
                ],
                "runs": [entry | {"held_out": header.held_out, "held_out_accuracy": accuracy}],
            },
        )


def natural_split(dataset: Dataset, rows: np.ndarray) -> Split:
    labels = dataset.labels[rows]
    stage, client = (
        np.zeros_like(rows) if column is None else np.unique(column[rows], return_inverse=True)[1]
        for column in (dataset.stage, dataset.client)
    )
    role = np.where(labels == UNLABELLED, Role.UNLABELLED, Role.LABELLED)
    return Split(rows, role, stage, client, labels, int(client.max()) + 1, int(stage.max()) + 1)


@contextmanager
def undone_on_failure(folder: Path) -> Iterator[None]:
    """Clear a broken run, so that the command can be repeated. Its encodings stay in the cache."""
    with layout.locked(folder):
        layout.require_unused(folder)
        try:
            yield
        except BaseException:
            if not (folder / layout.ASSIGNMENTS).exists():
                for name in ("trials", "tensorboard"):
                    shutil.rmtree(folder / name, ignore_errors=True)
            raise
