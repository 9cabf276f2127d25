"""Parses the command line and turns every failure into one line and an exit code."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from app.cli import (
    accounts,
    database,
    devices,
    doctor,
    download,
    hosts,
    jobs,
    login,
    nodes,
    nomad,
    replay,
    serve,
    steering,
    submit,
    usage,
)
from app.cli.client import CommandError
from app.cli.output import note
from corral import __version__


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="corral",
        description="Runs jobs and leases nodes on your own GPUs and TPUs.",
        epilog="Commands read CORRAL_URL and CORRAL_TOKEN, or else use the saved login or the local server.",
    )
    parser.add_argument("--version", action="version", version=f"corral {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (
        serve,
        submit,
        jobs,
        download,
        steering,
        devices,
        nodes,
        hosts,
        login,
        accounts,
        usage,
        doctor,
        replay,
        nomad,
        database,
    ):
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not end a listing.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        code: int = options.run(options) or 0
        sys.stdout.flush()
    except CommandError as error:
        note(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return code
