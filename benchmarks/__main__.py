"""python -m benchmarks [NAME...]

Runs the named benchmarks (by default all, which takes hours on two cores), stores each finding under
benchmarks/results/, and writes the two pages from everything stored there. `--pages` only writes the pages.
A benchmark is a module with `run() -> Finding`; its docstring is the finding's title and method.
"""

import json
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.common import hardware

HERE = Path(__file__).parent
PAGES = {
    "benchmarks": [
        "training_step",
        "recipe",
        "end_to_end",
        "view_bank",
        "fresh_views",
        "bank_size",
        "encoding",
        "federation",
        "round_overhead",
        "clustering",
        "commands",
        "scale",
    ],
    "accuracy": [
        "published",
        "cifar10",
        "tally_targets",
        "heterogeneity",
        "tally_ablation",
        "methods",
        "methods_on_pixels",
        "privacy",
        "image_encoders",
    ],
}


def measure(name: str) -> None:
    finding = import_module(f"benchmarks.{name}").run()
    path = HERE / "results" / f"{name}{'.cuda' * torch.cuda.is_available()}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"hardware": hardware(), **asdict(finding)}, ensure_ascii=False) + "\n")
    print(table(finding.header, finding.rows))


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def section(name: str) -> list[str]:
    title, _, method = str(import_module(f"benchmarks.{name}").__doc__).partition("\n")
    parts = [f"## {title}", method.strip()]
    for path in sorted((HERE / "results").glob(f"{name}.*json"), reverse=True):
        found = json.loads(path.read_text())
        parts += [
            f"`python -m benchmarks {name}` on {found['hardware']}:",
            table(found["header"], found["rows"]),
        ]
    return parts if len(parts) > 2 else [*parts, f"`python -m benchmarks {name}` has not been run."]


def write_pages() -> None:
    for page, names in PAGES.items():
        opening = (HERE / f"{page}.intro.md").read_text().strip()
        text = "\n\n".join([opening, *(part for name in names for part in section(name))])
        (HERE.parent / "docs" / f"{page}.md").write_text(text + "\n")


if __name__ == "__main__":
    every = [name for names in PAGES.values() for name in names]
    if strangers := set(sys.argv[1:]) - {*every, "--pages"}:
        sys.exit(f"unknown benchmark {', '.join(strangers)}; choose from {', '.join(every)}")
    for chosen in sys.argv[1:] or every:
        if chosen != "--pages":
            measure(chosen)
    write_pages()
