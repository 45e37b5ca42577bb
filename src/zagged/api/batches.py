"""An epoch over a dataset, in batches that are read ahead on threads."""

from __future__ import annotations

import hashlib
import operator
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from zagged.api.dataset import Dataset

AHEAD = 4  # batches that are being read, or wait to be taken
_WINDOW = 1 << 16  # positions that are shuffled in one step


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return operator.index(value)


def shuffled(places: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """What a random permutation of `range(count)` has at these places.

    A Feistel network needs no table of all rows, and unlike NumPy's generators it gives the same
    order under every NumPy version, so ranks on different machines agree.
    """
    keys = np.frombuffer(hashlib.sha512(f"{seed} {epoch}".encode()).digest(), "<u8")
    half = max(((count - 1).bit_length() + 1) // 2, 3)
    values = places.astype(np.uint64)
    waiting = np.arange(len(values))
    while len(waiting):  # a value that lands past the end goes through again
        left, right = values[waiting] >> half, values[waiting] & ((1 << half) - 1)
        for key in keys:
            mixed = (right ^ key) * 0xBF58476D1CE4E5B9
            mixed = (mixed ^ (mixed >> 29)) * 0x94D049BB133111EB
            left, right = right, left ^ (mixed >> (64 - half))
        values[waiting] = (left << half) | right
        waiting = waiting[values[waiting] >= count]
    return values.astype(np.int64)


class Batches(Iterator[Any]):
    """Goes through one epoch, once. Its threads end with it, or when it is closed or dropped."""

    def __init__(self, results: Generator[Any], count: int) -> None:
        self._results, self._count = results, count

    def __next__(self) -> Any:
        return next(self._results)

    def __len__(self) -> int:
        return self._count

    def close(self) -> None:
        self._results.close()


def batches(
    dataset: Dataset,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    epoch: int = 0,
    rank: int = 0,
    world_size: int = 1,
    drop_last: bool = False,
    transform: Callable[[dict[str, Any]], Any] | None = None,
) -> Batches:
    size = whole_number("batch_size", batch_size, 1)
    seed, epoch = whole_number("seed", seed, 0), whole_number("epoch", epoch, 0)
    rank, ranks = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
    if rank >= ranks:
        raise ValueError(f"rank must be below world_size, which is {ranks}, not {rank}.")
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of a batch, not {transform!r}.")
    rows = len(dataset)
    start, stop = rank * rows // ranks, (rank + 1) * rows // ranks
    if drop_last:
        stop = start + rows // ranks // size * size
    tensors = {name: dataset[name] for name in dataset.tensors}

    def keys() -> Iterator[slice | np.ndarray]:
        step = max(_WINDOW // size, 1) * size if shuffle else size
        for first in range(start, stop, step):
            last = min(first + step, stop)
            if shuffle:
                window = shuffled(np.arange(first, last), rows, seed, epoch)
                yield from (window[at : at + size] for at in range(0, len(window), size))
            else:
                yield slice(first, last)

    def read(key: slice | np.ndarray) -> Any:
        batch = {name: tensor[key] for name, tensor in tensors.items()}
        return batch if transform is None else transform(batch)

    return Batches(_prefetched(read, keys()), len(range(start, stop, size)))


def _prefetched(read: Callable[[Any], Any], keys: Iterator[Any]) -> Generator[Any]:
    threads = ThreadPoolExecutor(AHEAD, "zagged-batches")
    ahead: deque[Future[Any]] = deque()
    process = os.getpid()
    try:
        while True:
            ahead.extend(threads.submit(read, key) for key in islice(keys, AHEAD + 1 - len(ahead)))
            if not ahead:
                return
            yield ahead.popleft().result()
            if os.getpid() != process:
                raise RuntimeError(
                    "These batches were begun before a fork, and their threads stayed behind. "
                    "Call batches() in the process that reads them."
                )
    finally:
        # The garbage collector may run this on one of those threads, which can't wait for itself.
        if os.getpid() == process:
            threads.shutdown(wait=False, cancel_futures=True)
