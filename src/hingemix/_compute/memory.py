"""How much memory this process may use."""

import os
import sys
from pathlib import Path

# Where a container sees its own limit, under cgroups v2 and v1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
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
    stated = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        *(cap for cap in caps if cap != resource.RLIM_INFINITY),
        *(int(text) for text in stated if text.isdecimal()),
        sys.maxsize,
    )


def check_size(n_bytes: int, claim: str) -> None:
    """Refuse, before allocating it, what could never fit in memory."""
    if n_bytes > ALWAYS_AVAILABLE and n_bytes > memory_limit():
        raise TooLargeError(
            f"{claim}, which would take {n_bytes / 1e9:,.1f} GB; the limit is the memory that "
            f"is available, {memory_limit() / 1e9:,.1f} GB."
        )
