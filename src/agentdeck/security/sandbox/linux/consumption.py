"""What a sandbox uses, and the machine's totals, which are far cheaper to read."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.system.linux import procfs

_MACHINE_MEMORY = re.compile(rb"^(AnonPages|Shmem|SwapTotal|SwapFree): +(\d+)", re.MULTILINE)
_SHARES = re.compile(rb"^(Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", re.MULTILINE)


class Totals(NamedTuple):
    memory: int  # that cannot be dropped as a cache can
    last_pid: int
    free_disk: int


class Consumption(NamedTuple):
    memory: int = 0
    tasks: int = 0  # threads count, as they do for the kernel's own limits
    written: int = 0


def machine_totals(places: Iterable[Path]) -> Totals:
    kib = {name: int(value) for name, value in _MACHINE_MEMORY.findall(_read("/proc/meminfo"))}
    memory = kib[b"AnonPages"] + kib[b"Shmem"] + kib[b"SwapTotal"] - kib[b"SwapFree"]
    free = [disk.f_bavail * disk.f_frsize for disk in _file_systems(places) if disk.f_blocks]
    return Totals(memory * 1024, int(_read("/proc/loadavg").split()[-1]), min(free, default=1 << 62))


def is_tmpfs(path: Path) -> bool:
    device = os.stat(path).st_dev
    pattern = rb"^\d+ \d+ %d:%d .* - tmpfs " % (os.major(device), os.minor(device))
    return bool(re.search(pattern, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE))


def measure(
    pids: Sequence[int], memory_mounts: Iterable[Path], *, exact_above: int, works_on_tmpfs: bool
) -> Consumption:
    """Memory is overstated while it is below `exact_above`, since the exact figure walks every page."""
    import psutil  # slow to import, and not needed to start an agent

    resident: dict[int, int] = {}
    tasks = written = 0
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            resident[pid] = process.memory_info().rss
            tasks += process.num_threads()
            io = process.io_counters()  # with those of the children that it has reaped
            written += io.write_chars if works_on_tmpfs else io.write_bytes  # the latter misses tmpfs
    in_files = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in _file_systems(memory_mounts))
    memory = sum(resident.values()) + in_files
    if 0 < exact_above < memory:
        shares = [_share(pid, rss) for pid, rss in resident.items()]
        # A mapped file of /dev/shm shows up on both sides.
        memory = sum(own for own, _ in shares) + max(in_files, sum(shared for _, shared in shares))
    return Consumption(memory, tasks, written)


def _share(pid: int, resident: int) -> tuple[int, int]:
    """Its part of private and of shared memory. psutil's figure would add mapped files, a mere cache."""
    try:
        kib = {name: int(value) for name, value in _SHARES.findall(procfs.read(pid, "smaps_rollup"))}
    except PermissionError:
        return resident, 0
    except OSError:
        return 0, 0
    return (kib.get(b"Pss_Anon", 0) + kib.get(b"SwapPss", 0)) * 1024, kib.get(b"Pss_Shmem", 0) * 1024


def _file_systems(places: Iterable[Path]) -> list[os.statvfs_result]:
    found = []
    for place in places:
        with suppress(OSError):
            found.append(os.statvfs(place))
    return found


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1 << 13)
