"""How much memory this process may use."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The file that holds a control group's limit, by the type of its file system: v1 and v2.
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}
#: Any process has room for this much, so small fits need not read the limits.
ALWAYS_AVAILABLE = 1 << 28


class TooLargeError(ValueError):
    """Something could never fit in memory."""


def memory_limit() -> int:
    """The bytes that this process can hope to have: the machine's, or less if it is capped."""
    if sys.platform == "win32":
        return 1 << 40
    import resource

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        *(cap for cap in caps if cap != resource.RLIM_INFINITY),
        *cgroup_limits(),
        sys.maxsize,
    )


def cgroup_limits(process: Path = Path("/proc/self")) -> Iterator[int]:
    """The limits of the process's control group and of its ancestors, which all apply.

    Containers, Slurm and systemd set these. Slurm limits the job, and runs tasks in groups below.
    """
    groups = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container's mount shows only the groups under `root`.
        root, folder = (Path(_unescape(field)) for field in mount.split(" ")[3:5])
        for ancestor in groups[kind], *groups[kind].parents:
            if ancestor.is_relative_to(root) and ".." not in ancestor.relative_to(root).parts:
                limits = _lines(folder / ancestor.relative_to(root) / _LIMIT_FILES[kind])
                yield from (int(text) for text in limits if text.isdecimal())


def _lines(path: Path) -> list[str]:
    """A file that is missing or cannot be read has no lines."""
    with suppress(OSError):
        return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]
    return []


def _unescape(field: str) -> str:
    """The kernel writes a space or a backslash in a path as a backslash and three octal digits."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def check_size(n_bytes: int, claim: str) -> None:
    """Refuse, before allocating it, what could never fit in memory."""
    if n_bytes > ALWAYS_AVAILABLE and n_bytes > memory_limit():
        raise TooLargeError(
            f"{claim}, which would take {n_bytes / 1e9:,.1f} GB; the limit is the memory that "
            f"is available, {memory_limit() / 1e9:,.1f} GB."
        )
