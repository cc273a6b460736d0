"""Time hingemix beside its peers, check the answers and print a table."""

import argparse
import sys
from pathlib import Path

from benchmarks.chart import draw_chart
from benchmarks.measure import measure, measure_suite
from benchmarks.table import HEADER, format_row, read_rows, replace_rows
from benchmarks.workload import Suite, Unavailable, Workload, WrongAnswer, discover
from hingemix._compute.native import level
from hingemix._compute.threads import resolve_n_jobs
from hingemix.io._atomic import write_file

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def main(arguments: list[str] | None = None) -> int:
    workloads = discover()
    options = _parse(arguments, list(workloads))
    print(f"{level()}, {resolve_n_jobs(None)} threads", "", *HEADER, sep="\n", flush=True)
    failed = False
    for name in options.names or workloads:
        try:
            lines = _run(name, workloads[name], not options.no_peers)
        except Unavailable as reason:
            print(f"{name} skipped: {reason}", file=sys.stderr)
            failed |= bool(options.names)
        except WrongAnswer as complaint:
            print(f"{name} FAILED: {complaint}", file=sys.stderr)
            failed = True
        else:
            if options.write:
                page = replace_rows(PAGE.read_text(encoding="utf-8"), level(), {name: lines})
                write_file(PAGE, page)
                write_file(
                    PAGE.with_name("speed.svg"), draw_chart(read_rows(page, level()), level())
                )
    return int(failed)


def _parse(arguments: list[str] | None, known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads; by default all: {' '.join(known)}")
    parser.add_argument("--write", action="store_true", help="update their rows in the docs")
    parser.add_argument("--no-peers", action="store_true", help="time hingemix only")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no workload {' '.join(unknown)}; there are {' '.join(known)}")
    if options.write:
        try:
            read_rows(PAGE.read_text(encoding="utf-8"), level())
        except (OSError, ValueError) as error:
            parser.error(f"cannot update {PAGE}: {error}")
    return options


def _run(name: str, rows: Workload, with_peers: bool) -> list[str]:
    lines = []
    for row in rows():
        if isinstance(row, Suite):
            result = measure_suite(
                row, with_peers, lambda case: print(format_row("", case), flush=True)
            )
        else:
            result = measure(row, with_peers)
        lines.append(format_row(name, result))
        print(lines[-1], flush=True)
    return lines


if __name__ == "__main__":
    sys.exit(main())
