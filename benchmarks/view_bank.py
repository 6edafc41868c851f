"""The view bank

SimGCD with the class count given and the last epoch scored, by the number of cached views of each image.
The curve is on the CUB sample's first 20 classes over three seeds, for 200 epochs in rounds of four, with a
512-wide head. The last row is `simgcd_cub` as it stands, the published recipe, on the whole sample at seed 0.
Views are varied at each step, and with that the curve is flat within the spread over seeds. The default, 8,
loses nothing here to 32, and a run from an empty cache costs about a third as much.
"""

from benchmarks.common import SEEDS, Finding, Job, cells, simulate_all

SIZES = 32, 16, 8, 4, 2
SHORT = {"name": "simgcd", "rounds": 50, "epochs": 4, "width": 512}


def jobs() -> dict[str, Job]:
    curve = {"data.classes": 20, "methods": [SHORT], "seeds": SEEDS}
    found = {f"{views}": ("simgcd_cub", curve | {"encoder.views": views}) for views in SIZES}
    return found | {"8, whole sample": ("simgcd_cub", {})}


def run() -> Finding:
    planned = jobs()
    rows = [
        [title, *cells(found, "simgcd", "All", "Old", "New"), *cells(found, "kmeans", "All")]
        for title, found in zip(planned, simulate_all(list(planned.values())), strict=True)
    ]
    return Finding(["Views", "All", "Old", "New", "kmeans"], rows)
