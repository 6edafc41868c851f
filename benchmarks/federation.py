"""Five clients against one

Five rounds of SimGCD with DINO ViT-B/16 on the CUB sample, from a warm cache, with the same samples on one
client or dealt over five at beta 0.2. The images are 32 pixels wide, which makes a step cheaper and leaves
the weights that travel as large, so the ratios are on the high side. The time is the trial's own, from
`results.json`; on Ray it includes starting the actors, which so short a run does not repay.
"""

from benchmarks.common import Finding, simulate

SHORT = {"methods.simgcd.rounds": 5, "encoder.views": 2, "encoder.size": 32}


def run() -> Finding:
    def trial_seconds(clients: int, backend: str) -> float:
        settings = SHORT | {"clients.count": clients, "runtime.backend": backend}
        return simulate(("simgcd_cub", settings))[0]["seconds"]

    times = {case: trial_seconds(*case) for case in ((1, "local"), (5, "local"), (5, "ray"))}
    rows = [
        [str(clients), backend, f"{time:.1f}", f"{time / times[1, 'local']:.2f}"]
        for (clients, backend), time in times.items()
    ]
    return Finding(["Clients", "Backend", "Seconds", "Ratio"], rows)
