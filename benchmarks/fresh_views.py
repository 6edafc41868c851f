"""The bank against fresh views

SimGCD for 8 epochs on the CUB sample's first 20 classes, over three seeds, with a 512-wide head and batches
of 32. Fresh views cost a pass through the network each, so this uses DINOv2 ViT-S/14 at 112 pixels.

The banks are lower on New here, but seeds differ by as much: over eight seeds the 8-view bank averages 90.6
±3.7. So a bank may cost a few points, and this check is too small to say how many.
"""

from benchmarks.common import SEEDS, SMALL_PIXELS, Finding, cells, simulate_all

BANKS = {
    "fresh": {"encoder.views": "fresh"},
    "8": {"encoder.views": 8},
    "2": {"encoder.views": 2},
    "8, compact": {"encoder.views": 8, "encoder.bank": "compact"},
}
SHOWN = "All", "Old", "New", "Seconds"


def run() -> Finding:
    short = {"methods": [{"name": "simgcd", "rounds": 8, "batch_size": 32, "width": 512}], "seeds": SEEDS}
    found = simulate_all([("simgcd_cub", SMALL_PIXELS | short | bank) for bank in BANKS.values()])
    rows = [[title, *cells(entries, "simgcd", *SHOWN)] for title, entries in zip(BANKS, found, strict=True)]
    return Finding(["Views", *SHOWN], rows)
