"""The price of privacy

Tally on CIFAR-100 as DINO ViT-B/16 features: 80 known classes, half of their samples labelled, five
clients at beta 0.2, the count estimated. Budgets have delta 1e-5, and the mean and spread are over three
seeds. The rows without noise are seed 0. The private schedule's settings were chosen on this data.
"""

from pathlib import Path
from typing import Any

from benchmarks.common import SEEDS, Finding, cells, simulate
from fedcd.folders import data_folder
from fedcd.results.charts import BOTTOM, LEFT, RIGHT, TOP, Axis, round_ticks
from fedcd.results.tables import Entry

PLOT = Path(__file__).parents[1] / "docs" / "privacy.svg"
EPSILONS = 0.5, 1, 2, 4, 8, 16
COLUMNS = "All", "Old", "New", "Clusters", "Upload MB"
WITHOUT_NOISE = {
    "None": None,
    "Secure aggregation": {"secure_aggregation": True},
    "Groups under 5 withheld": {"min_group": 5},
}


def entries(privacy: dict[str, Any] | None, seeds: list[int]) -> list[Entry]:
    source = str(data_folder() / "features" / "cifar100_dino.npz")
    scenario = {"data": {"source": source, "known": 80}, "clients": {"count": 5, "beta": 0.2}}
    return simulate((scenario, {"privacy": privacy, "seeds": seeds}))


def mean_score(runs: list[Entry]) -> float:
    scores = [entry["all"] for entry in runs if entry["method"] == "tally"]
    return 100 * sum(scores) / len(scores)


def plot(scores: dict[float, float], ceiling: float) -> str:
    x = Axis([(epsilon, f"{epsilon:g}") for epsilon in scores], LEFT + 10, RIGHT - 10, logarithmic=True)
    y = Axis(round_ticks([*scores.values(), ceiling]), BOTTOM, TOP)
    points = [(x.place(epsilon), y.place(score)) for epsilon, score in scores.items()]
    line = " ".join(f"{across},{down}" for across, down in points)
    middle, top = (LEFT + RIGHT) / 2, y.place(ceiling)
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 330 214" width="560" font-family="sans-serif" '
        'font-size="9" text-anchor="middle">',
        "<title>Tally's accuracy on CIFAR-100 against epsilon</title>",
        '<rect width="330" height="214" fill="white"/>',
        *(f'<path d="M{LEFT} {y.place(at)}H{RIGHT}" stroke="#e4e4e4"/>' for at, _ in y.ticks),
        *(f'<text x="{LEFT - 10}" y="{y.place(at) + 3}">{text}</text>' for at, text in y.ticks),
        *(f'<text x="{x.place(at)}" y="{BOTTOM + 14}">{text}</text>' for at, text in x.ticks),
        f'<path d="M{LEFT} {top}H{RIGHT}" stroke="#666" stroke-dasharray="4 3"/>',
        f'<text x="{LEFT + 4}" y="{top + 11}" text-anchor="start" fill="#666">Tally without noise</text>',
        f'<polyline points="{line}" fill="none" stroke="#1f66b3" stroke-width="1.5"/>',
        *(f'<circle cx="{across}" cy="{down}" r="2.5" fill="#1f66b3"/>' for across, down in points),
        f'<text x="{middle}" y="{BOTTOM + 30}">Epsilon for each sample</text>',
        f'<text transform="translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)">All (%)</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def run() -> Finding:
    found = {title: entries(privacy, SEEDS[:1]) for title, privacy in WITHOUT_NOISE.items()}
    budgets = {epsilon: entries({"epsilon": epsilon}, SEEDS) for epsilon in EPSILONS}
    PLOT.write_text(
        plot({epsilon: mean_score(runs) for epsilon, runs in budgets.items()}, mean_score(found["None"]))
    )
    found |= {f"Epsilon {epsilon:g}": runs for epsilon, runs in budgets.items()}
    found["Epsilon 8, without secure aggregation"] = entries(
        {"epsilon": 8, "secure_aggregation": False}, SEEDS
    )
    return Finding(
        ["Protection", *COLUMNS], [[title, *cells(runs, "tally", *COLUMNS)] for title, runs in found.items()]
    )
