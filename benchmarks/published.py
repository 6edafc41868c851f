"""Beside published figures

CIFAR-100 with DINO ViT-B/16, centralized, with the count given and the published draw of labels: half the
images of the first 80 classes. Ours are over three seeds.

Every published row trains the last block for 200 epochs, and several chose their checkpoint with test labels.
Our `gcd` and `simgcd` learn **only a head**, 256 wide, for 5 epochs, from neighbours in place of image
augmentation. Tally trains only its linear head, and has the best published figure beside it. All three fall
short, the trained ones mostly on New. The likely cause is the frozen block: no head can add what its features
lack, and with every label known a linear head on them scores about 85 on the test split.
"""

from benchmarks.common import SEEDS, Finding, cells, simulate

PUBLISHED = {"tally": "85.2", "gcd": "73.0 / 76.2 / 66.5", "simgcd": "80.1 / 81.2 / 77.8"}
SHOWN = "All", "Old", "New"


def beside(published: dict[str, str], data: dict, entropy_weight: float, epochs: int) -> Finding:
    short = {"rounds": epochs, "width": 256}
    methods = ["tally", {"name": "gcd"} | short, {"name": "simgcd", "entropy_weight": entropy_weight} | short]
    found = simulate(({"data": data, "methods": methods, "categories": "given"}, {"seeds": SEEDS}))
    rows = [
        [f"`{name}`", *cells(found, name, *SHOWN), published.get(name, "")] for name in (*published, "kmeans")
    ]
    return Finding(["Method", *SHOWN, "Published"], rows)


def run() -> Finding:
    return beside(PUBLISHED, {"source": "cifar100_dino"}, entropy_weight=4, epochs=5)
