"""Prints a Markdown table of figures. Exits with 1 if a target is missed."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import SLOTS
from benchmarks.workloads import WORKLOADS
from tests.harness.postgres import Postgres, find_binaries
from tests.harness.server import Server


def row(figure):
    def written(value):
        return f"{value:,.0f} {figure.unit}" if value >= 100 else f"{value:.3g} {figure.unit}"

    bare = f"{written(figure.bare)} | {figure.value / figure.bare:.2f}" if figure.bare else " | "
    verdict = "" if figure.at_most is None else f"{written(figure.at_most)}: {'MISSED' if missed(figure) else 'met'}"
    return f"| {figure.name} | {written(figure.value)} | {bare} | {verdict} |"


def missed(figure):
    return figure.at_most is not None and figure.value > figure.at_most


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="use a temporary PostgreSQL cluster")
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="repeatable")
    options = parser.parse_args()
    figures = []
    with contextlib.ExitStack() as cleanup:
        folder, url = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), None
        if options.postgresql:
            cleanup.callback((postgres := Postgres(find_binaries(), durable=True)).remove)
            url = postgres.new_database()
        cleanup.callback((server := Server(folder / "data", f"cpu-{SLOTS}", database_url=url).start()).close)
        print("| Workload | Corral | Bare | Ratio | At most |\n|---|---|---|---|---|")
        for name in options.only or WORKLOADS:
            for figure in WORKLOADS[name](server, folder):
                figures.append(figure)
                print(row(figure), flush=True)
    return any(map(missed, figures))


sys.exit(main())
