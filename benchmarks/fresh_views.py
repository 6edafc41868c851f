"""The bank against fresh views

SimGCD for 32 epochs on the CUB sample's first 20 classes, over three seeds, with a 512-wide head. Fresh views
cost a pass through the network each, so this uses DINOv2 ViT-S/14 at 112 pixels. Each view of the bank is
used about eight times.
"""

from benchmarks.common import SEEDS, SMALL_PIXELS, Finding, cells, simulate_all

BANKS = {
    "fresh": {"encoder.views": "fresh"},
    "8": {"encoder.views": 8},
    "8, compact": {"encoder.views": 8, "encoder.bank": "compact"},
}
SHOWN = "All", "Old", "New", "Seconds"


def run() -> Finding:
    short = {"methods": [{"name": "simgcd", "rounds": 16, "epochs": 2, "width": 512}], "seeds": SEEDS}
    found = simulate_all([("simgcd_cub", SMALL_PIXELS | short | bank) for bank in BANKS.values()])
    rows = [[title, *cells(entries, "simgcd", *SHOWN)] for title, entries in zip(BANKS, found, strict=True)]
    return Finding(["Views", *SHOWN], rows)
