"""Clients in this process, on threads: PyTorch releases the interpreter lock while it computes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from fedcd.encoders.hardware import use_threads
from fedcd.runtime.partition import HELD, Partition
from fedcd.runtime.worker import Job, Outcome, serve

SECONDS_WORTH_A_THREAD = 4e-4


class LocalWorkers:
    """With `sparing`, messages share one thread while they are too quick to gain from more."""

    def __init__(self, app_reference: str, count: int, threads: int, sparing: bool) -> None:
        self.sparing = self.quick = sparing
        self.app_reference, self.count, self.own_threads = app_reference, count, torch.get_num_threads()
        self.pools = [
            ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads,)) for _ in range(count)
        ]

    def place(self, partitions: list[dict[int, Partition]]) -> None:
        HELD.clear()
        for held in partitions:
            HELD.update(held)

    def submit(self, worker: int, jobs: list[Job]) -> Callable[[], list[Outcome]]:
        return self.pools[0 if self.quick else worker].submit(self.timed, jobs).result

    def timed(self, jobs: list[Job]) -> list[Outcome]:
        began = time.thread_time()
        outcomes = serve(self.app_reference, jobs)
        self.quick = self.sparing and time.thread_time() - began < SECONDS_WORTH_A_THREAD * len(jobs)
        return outcomes

    def close(self) -> None:
        for pool in self.pools:
            pool.shutdown(wait=False, cancel_futures=True)
        HELD.clear()
        torch.set_num_threads(self.own_threads)  # the default for new threads is process-wide
