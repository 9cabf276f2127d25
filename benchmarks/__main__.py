"""Prints a Markdown table of figures. Exits with 1 if a target is missed."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import SLOTS, report
from benchmarks.workloads import WORKLOADS
from tests.harness.postgres import Postgres, find_binaries
from tests.harness.server import Server


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="use a temporary PostgreSQL cluster")
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="repeatable")
    options = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        folder, url = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), None
        if options.postgresql:
            cleanup.callback((postgres := Postgres(find_binaries(), durable=True)).remove)
            url = postgres.new_database()
        cleanup.callback((server := Server(folder / "data", f"cpu-{SLOTS}", database_url=url).start()).close)
        return report(figure for name in options.only or WORKLOADS for figure in WORKLOADS[name](server, folder))


sys.exit(main())
