"""A Flower Grid whose nodes are simulated. It answers in request order, so sums repeat exactly."""

import heapq
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

import torch
from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedcd.errors import InputError
from fedcd.runtime.local import LocalWorkers
from fedcd.runtime.partition import Partition
from fedcd.runtime.private import RUN_ID, SERVER_NODE, set_message_id, start_run
from fedcd.runtime.wire import payload_bytes
from fedcd.runtime.worker import Job, Workers, threads_per_client
from fedcd.scenario import Runtime

CLIENT_APP = "fedcd.clients.app:app"
FIRST_NODE = 100
WINDOW_BYTES, LARGEST_WINDOW = 16 << 20, 128
FEW_CLIENTS = 32
_one_simulation = threading.Lock()


class SimulationGrid(Grid):
    def __init__(self, workers: Workers) -> None:
        self.workers, self._run, self.numbers = workers, start_run(), count()
        self.contexts: dict[int, Context] = {}
        self.worker_of: dict[int, int] = {}
        self.replies: dict[str, Message] = {}

    def place(self, partitions: list[Partition]) -> None:
        """Start afresh with one node per partition. Each stays on one worker, balanced by size."""
        held: list[dict[int, Partition]] = [{} for _ in range(self.workers.count)]
        loads = [(0, worker) for worker in range(self.workers.count)]
        for number in sorted(range(len(partitions)), key=lambda number: -len(partitions[number].rows)):
            load, worker = loads[0]
            heapq.heapreplace(loads, (load + 1 + len(partitions[number].rows), worker))
            held[worker][number], self.worker_of[FIRST_NODE + number] = partitions[number], worker
        self.workers.place(held)
        self.contexts = {
            node: Context(
                RUN_ID, node, {"partition-id": number, "num-partitions": len(partitions)}, RecordDict(), {}
            )
            for number, node in enumerate(range(FIRST_NODE, FIRST_NODE + len(partitions)))
        }

    def serve(self, app: ServerApp, run_config: dict[str, Any]) -> None:
        app(self, Context(RUN_ID, SERVER_NODE, {}, RecordDict(), run_config))

    def set_run(self, run: Any) -> None:
        self._run = run

    @property
    def run(self) -> Any:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {reply.metadata.reply_to_message_id: reply for reply in self.send_and_receive(messages)}
        self.replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self.replies.pop(number) for number in list(message_ids) if number in self.replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return list(self.stream(messages))

    def stream(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Replies as they come. Only two windows are in flight, so a caller that adds them up holds few."""
        unsent, started = iter(messages), deque[Iterator[Message]]()
        for first in unsent:
            size = min(LARGEST_WINDOW, WINDOW_BYTES // (1 + payload_bytes(first.content)))
            started.append(self.start([first, *islice(unsent, max(size, 4 * self.workers.count) - 1)]))
            if len(started) > 1:
                yield from started.popleft()
        for window in started:
            yield from window

    def start(self, window: list[Message]) -> Iterator[Message]:
        jobs: dict[int, list[Job]] = defaultdict(list)
        for message in window:
            set_message_id(message, str(next(self.numbers)))
            node = message.metadata.dst_node_id
            jobs[self.worker_of[node]].append((message, self.contexts[node]))
        return self.collect(
            window, {worker: self.workers.submit(worker, batch) for worker, batch in jobs.items()}
        )

    def collect(self, window: list[Message], waits: dict[int, Callable]) -> Iterator[Message]:
        outcomes: dict[int, deque] = {}
        for message in window:
            node = message.metadata.dst_node_id
            worker = self.worker_of[node]
            if worker not in outcomes:
                outcomes[worker] = deque(waits.pop(worker)())
            reply, self.contexts[node].state = outcomes[worker].popleft()
            yield reply


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_backend(runtime: Runtime, clients: int, cuda: bool) -> str:
    backend = runtime.backend
    if backend == "auto":
        backend = (
            "ray" if runtime.address or (cuda and min(clients, torch.cuda.device_count()) > 1) else "local"
        )
    if backend == "ray" and not runtime.address and min(clients, runtime.workers or 0) > usable_cpus():
        raise InputError(
            f"runtime.workers is {runtime.workers}, but this machine has {usable_cpus()} CPUs for Ray"
        )
    return backend


@contextmanager
def simulation_grid(
    runtime: Runtime, clients: int, cuda: bool, app_reference: str = CLIENT_APP
) -> Iterator[SimulationGrid]:
    threads = threads_per_client(clients)
    with _one_simulation:  # Flower's identity and the partitions are process-wide
        workers: Workers
        if choose_backend(runtime, clients, cuda) == "ray":
            from fedcd.runtime.ray_actors import RayWorkers

            workers = RayWorkers(app_reference, runtime, clients, threads, usable_cpus(), cuda)
        else:
            # On a card, threads would only fight over the interpreter.
            wanted = runtime.workers or (1 if cuda else torch.get_num_threads())
            sparing = not runtime.workers and clients > FEW_CLIENTS
            workers = LocalWorkers(app_reference, min(clients, wanted), threads, sparing)
        try:
            yield SimulationGrid(workers)
        finally:
            workers.close()
