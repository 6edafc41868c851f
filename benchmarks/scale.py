"""Scale

`fedcd simulate` with Tally, and the `kmeans` baseline cut to one iteration, on synthetic 768-wide features of
1,000 classes, 500 of them known and the count given, with in-process clients at beta 0.2.

Most of Tally's time is matrix products, and adding up the head's gradient, which is dense however small a
client is. The peak of memory is the baseline's, which holds a normalised copy of the features; Tally needs
about 2 GB less.
"""

import tempfile
from pathlib import Path

import numpy as np

import fedcd
from benchmarks.common import Finding, cells, run_command, synthetic


def run() -> Finding:
    rows = []
    for samples in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            folder, clients = Path(name), samples // 100
            np.savez(folder / "data.npz", **dict(zip("xy", synthetic(samples, 1000), strict=True)))
            (folder / "scale.yaml").write_text(
                f"data: {{source: data.npz}}\nclients: {{count: {clients}}}\ncategories: given\n"
                "methods: [tally, {name: kmeans, iterations: 1, restarts: 1}]"
            )
            usage = run_command("simulate", folder / "scale.yaml", "--out", folder / "run")
            tally = cells(fedcd.load(folder / "run").runs, "tally", "Seconds", "All")
        rows.append(
            [
                f"{samples:,}",
                f"{clients:,}",
                *tally,
                f"{usage.seconds:.0f}",
                f"{usage.private_bytes / 1e9:.1f}",
            ]
        )
    return Finding(["Samples", "Clients", "Tally, s", "Tally's All", "Whole command, s", "GB"], rows)
