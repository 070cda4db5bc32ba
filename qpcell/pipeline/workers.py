"""Running independent tasks on as many cores as this process really has."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

TILE_SIZE_PX = 1536
"""The default. Larger tiles spend less on their halo, and more memory."""

# A worker process with its libraries and caches, and the network's activations for each pixel of a tile.
_WORKER_BYTES = 250e6
_BYTES_PER_PIXEL = 150
# These fit any machine, so it need not be asked.
_FEW_BYTES = 1.25e9


def default_workers(tile_size_px: int = TILE_SIZE_PX) -> int:
    each_bytes = _WORKER_BYTES + _BYTES_PER_PIXEL * tile_size_px**2
    memory = _cgroup_memory_bytes() if usable_cores() * each_bytes < _FEW_BYTES else usable_memory_bytes()
    return max(1, int(min(usable_cores(), 256, 0.9 * memory / each_bytes)))


@cache
def usable_cores() -> int:
    """Containers and SLURM limit a process by affinity or by quota, and `os.cpu_count` shows neither."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*cgroup_values("cpu", "cpu.max"), *cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota_us / period_us) for quota_us, period_us in quotas if quota_us > 0)])


@cache
def usable_memory_bytes() -> float:
    import psutil

    return min(psutil.virtual_memory().available, _cgroup_memory_bytes())


def cgroup_values(controller: str, *files: str, root: Path = Path("/")) -> Iterator[list[int]]:
    """Yield the numbers in these files for the process's control group and for each group above it that has them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for level in (Path(group[1:]), *Path(group[1:]).parents):
                folder = root / "sys/fs/cgroup" / controllers / level
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield [int(word) for name in files for word in (folder / name).read_bytes().split()]


def in_order(function: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Generator[Result, None, None]:
    """Yield the results of threads in the order of the tasks, working only a little ahead so that memory stays flat."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield from ahead(lambda task: pool.submit(function, task), tasks, lambda: 2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], most: Callable[[], int]) -> Iterator[Result]:
    """Yield results in order, with `most()` later tasks submitted."""
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(submit(task))
        while len(pending) > most():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@cache
def _cgroup_memory_bytes() -> float:
    limits = [*cgroup_values("memory", "memory.max"), *cgroup_values("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=math.inf)
