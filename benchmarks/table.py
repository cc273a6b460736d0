"""The Markdown tables of results in docs/performance.md, one for each instruction set."""

from benchmarks.measure import Result

HEADER = [
    "| # | Work | hingemix | Peers | Speed-up | Extra memory | Answer |",
    "|---|---|--:|---|--:|--:|---|",
]


def format_row(name: str, result: Result) -> str:
    """The speed-up is against the fastest peer, which is listed first."""
    ranked = sorted(result.peer_seconds.items(), key=lambda item: item[1])
    peers = [f"{peer} {_duration(seconds)}" for peer, seconds in ranked]
    cells = [
        name,
        result.work,
        _duration(result.seconds),
        "; ".join(peers + [f"{peer} not installed" for peer in result.absent_peers]),
        _ratio(ranked[0][1] / result.seconds) if ranked else "",
        "" if result.memory is None else f"{result.memory / 1e6:.0f} MB",
        result.quality,
    ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def replace_rows(page: str, level: str, fresh: dict[str, list[str]]) -> str:
    """The page with these workloads' rows replaced, or added at the end. Other rows stay."""
    lines = [line for group in (read_rows(page, level) | fresh).values() for line in group]
    start, end = _markers(level)
    before, after = page.partition(start)[0], page.partition(end)[2]
    return "\n".join([before + start, "", *HEADER, *lines, "", end + after])


def read_rows(page: str, level: str) -> dict[str, list[str]]:
    """The lines of the page's table, by workload."""
    start, end = _markers(level)
    table, found, _ = page.partition(start)[2].partition(end)
    if not found:
        raise ValueError(f"The page needs the lines {start} and {end} around its table.")
    rows: dict[str, list[str]] = {}
    for line in [line for line in table.splitlines() if line.startswith("|")][len(HEADER) :]:
        rows.setdefault(line.split("|")[1].strip(), []).append(line)
    return rows


def _markers(level: str) -> tuple[str, str]:
    return f"<!-- {level}:start -->", f"<!-- {level}:end -->"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _ratio(ratio: float) -> str:
    return f"{ratio:.1f}×" if ratio >= 0.1 else f"{ratio:.2f}×"
