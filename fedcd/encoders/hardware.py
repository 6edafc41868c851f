"""How to use this machine: its device, its precision and its cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from fedcd.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
WEIGHT_BITS = {"int8": 8, "int7": 7}


def choose_device(name: str = "auto") -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device is 'cuda', but PyTorch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def choose_precision(name: str, device: torch.device) -> str:
    """`int8` becomes `int7` on a CPU without bf16, where sums of 8-bit products may saturate."""
    if name == "int8" and (device.type != "cpu" or not torch.cpu._is_avx2_supported()):
        raise InputError("encoder.precision 'int8' is for x86 CPUs with AVX2; use 'auto' here")
    if has_fast_bf16(device):
        return "bf16" if name == "auto" else name
    return {"auto": "fp32", "int8": "int7"}.get(name, name)


def float_type(precision: str) -> torch.dtype:
    """What training, and all that lies between integer layers, is computed in."""
    return torch.bfloat16 if precision in ("bf16", "int8") else torch.float32


def use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call into PyTorch would otherwise undo the setting
    torch.set_num_threads(count)


def map_on_cores(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with one item on each core. That beats splitting each small operation over the cores."""
    cores, started = torch.get_num_threads(), deque[Future[R]]()
    pool = ThreadPoolExecutor(cores, initializer=use_threads, initargs=(1,))
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * cores:
                yield started.popleft().result()
        yield from (future.result() for future in started)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # the default for new threads is process-wide
