"""Methods on pixels

The methods that leave the fast path, and those that lean most on image augmentation, on the CUB sample's
first 20 classes with DINOv2 ViT-S/14 at 112 pixels. One seed, the count given, four views, a 512-wide head,
batches of 64, and the rounds shown.

The baseline is near the ceiling, so this shows that the methods run on real images, not which is best. `hilo`
and `simgcd` start their heads at random and get only 72 steps, the likely reason that they trail it. `cms`
clusters its own new projection in place of the features.
"""

from typing import Any

from benchmarks.common import SMALL_PIXELS, Finding, Job, cells, simulate_all

SHOWN = "All", "Old", "New", "cACC", "Seconds"
CORRUPTED = {"data.corruptions": "all", "data.labelled_domain": "clean"}
TASKS: dict[str, tuple[list[dict[str, Any]], dict[str, Any]]] = {
    "GCD": (
        [{"name": "selex", "rounds": 10}, {"name": "cms", "rounds": 40}, {"name": "gcd", "rounds": 40}],
        {},
    ),
    "Five clients": ([{"name": "agcl", "rounds": 40}], {"clients.count": 5}),
    "Three stages": ([{"name": "promptccd", "rounds": 5}], {"stages.count": 3}),
    "Half corrupted": ([{"name": "hilo", "rounds": 8}, {"name": "simgcd", "rounds": 8}], CORRUPTED),
}


def job(methods: list[dict[str, Any]], settings: dict[str, Any]) -> Job:
    chosen = ["tally", *(method | {"width": 512, "batch_size": 64} for method in methods)]
    scenario = {"data": {"source": "cub"}, "methods": chosen, "categories": "given"}
    return scenario, SMALL_PIXELS | {"encoder.views": 4} | settings


def run() -> Finding:
    rows = []
    for (title, (methods, _)), entries in zip(
        TASKS.items(), simulate_all([job(*task) for task in TASKS.values()]), strict=True
    ):
        rounds = {method["name"]: str(method["rounds"]) for method in methods}
        for place, name in enumerate(entry["method"] for entry in entries):
            rows.append(
                [title * (place == 0), f"`{name}`", rounds.get(name, "-"), *cells(entries, name, *SHOWN)]
            )
    return Finding(["Setting", "Method", "Rounds", *SHOWN], rows)
