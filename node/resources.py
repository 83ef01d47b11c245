"""The cores, memory and GPUs that this process may really use, shared among workers."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

CGROUPS = Path("/sys/fs/cgroup")
# Much of a job is on one thread, so further cores do more in another worker.
CORES_A_WORKER = 4
WORKER_BYTES, NODE_BYTES = 2 * 2**30, 2**29


class Share(NamedTuple):
    """One worker's."""

    threads: int
    gpu: str | None = None

    def take(self) -> None:
        """Before torch is imported."""
        if self.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        for key, value in {
            "OMP_NUM_THREADS": self.threads,
            "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": self.threads,
            # A thread that spins for one that has lost its core makes a job ten times as long.
            "GOMP_SPINCOUNT": 1000,
            # Large tensors get huge pages, and so far fewer page faults.
            "THP_MEM_ALLOC_ENABLE": 1,
        }.items():
            os.environ.setdefault(key, str(value))


@contextmanager
def kept_for_good() -> Iterator[None]:
    """For loading libraries. Each full collection would walk their objects, for up to 0.2 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def shares(
    workers: int | None, device: str, most: float = math.inf, remote: bool = False
) -> list[Share]:
    """One for each GPU, else for each few cores. A `remote` job leaves its core idle for a time."""
    cores, gpus = usable_cores(), [] if device == "cpu" or remote else usable_gpus()
    wanted = 2 * cores if remote else len(gpus) or cores // CORES_A_WORKER
    fitting = min(wanted, (usable_bytes() - NODE_BYTES) // WORKER_BYTES)
    count = int(max(min(workers or fitting, most), 1))
    return [
        Share(max(cores // count, 1), gpus[n % len(gpus)] if gpus else None) for n in range(count)
    ]


def usable_cores() -> int:
    quotas = [
        *_limits("cpu.max"),
        *map(list, zip(_v1("cpu.cfs_quota_us"), _v1("cpu.cfs_period_us"), strict=False)),
    ]
    return min(
        [len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas)]
    )


def usable_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        [physical, *(limit for (limit,) in _limits("memory.max")), *_v1("memory.limit_in_bytes")]
    )


def usable_gpus() -> list[str]:
    """Found without torch, which the node's own process never loads."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(present))))
    return [gpu for gpu in named.split(",") if gpu and gpu != "-1"][:present]


def _limits(file: str) -> Iterator[list[int]]:
    """Those of this process's control group, and of each group above it."""
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    for group in (Path(own), *Path(own).parents):
        yield from _numbers(CGROUPS / group / file)


def _v1(file: str) -> list[int]:
    """A container's limit under the first version of control groups."""
    return [number for (number,) in _numbers(CGROUPS / file.partition(".")[0] / file)]


def _numbers(path: Path) -> Iterator[list[int]]:
    """Nothing, where there is no limit: no file, `max` or -1."""
    words = path.read_text().split() if path.exists() else []
    if words and all(word.isdigit() for word in words):
        yield list(map(int, words))
