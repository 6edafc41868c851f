"""Tally

Defaults, five clients at beta 0.2, three seeds, with the `kmeans` baseline's All beside it. The staged rows
are the survey's Table A3, where All is the method's own accuracy. The best published cACC there is 64.2.
Upload is the largest client's.
"""

from benchmarks.common import SEEDS, Finding, cells, simulate_all

TASKS = [
    ("cifar100_dino", False, "estimate"),
    ("cub_sample_dino", False, "given"),
    ("cub_sample_dino", False, "estimate"),
    ("caltech101_dino", False, "given"),
    ("caltech101_dino", False, "estimate"),
    ("banking77", False, "estimate"),
    ("cifar100_dino", True, "given"),
    ("cifar100_dino", True, "estimate"),
    ("cub_sample_dino", True, "estimate"),
]
SHOWN = "All", "Old", "New", "Clusters", "cACC", "Mf", "Md"


def run() -> Finding:
    shared = {"clients": {"count": 5, "beta": 0.2}, "seeds": SEEDS}
    jobs = [
        ({"data": {"source": source}, "stages": {"count": 3 * staged}, "categories": categories}, shared)
        for source, staged, categories in TASKS
    ]
    rows = []
    for (source, staged, categories), found in zip(TASKS, simulate_all(jobs), strict=True):
        upload = max(entry["largest_client_upload_bytes"] for entry in found if entry["method"] == "tally")
        task = f"{source}{', staged' * staged}, {found[0]['classes']} classes"
        rows.append(
            [
                task,
                categories,
                *cells(found, "tally", *SHOWN),
                f"{upload / 1e6:.0f}",
                *cells(found, "kmeans", "All"),
            ]
        )
    return Finding(["Data", "Count", *SHOWN, "Upload MB", "kmeans"], rows)
