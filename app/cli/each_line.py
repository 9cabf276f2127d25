"""`--each`: an array with an element for each line of a file."""

import re
import shlex

from app.cli.client import CommandError
from app.cli.options import read_text

_INPUT = '"$CORRAL_ARRAY_INPUT"'


def read_lines(file: str) -> list[str]:
    """Blank lines are skipped, and spaces around a line dropped."""
    if not (lines := [line.strip() for line in read_text(file).split("\n") if line.strip()]):
        raise CommandError(f"{file} has no lines; --each makes an element of each")
    return lines


def with_input(command: object) -> object:
    """The line reaches the command through a variable, so the shell never reads it as code."""
    if command is None:
        return f"exec /bin/sh -c {_INPUT}"
    if "CORRAL_ARRAY_" in str(command) and "{}" not in str(command):
        return command
    if isinstance(command, str):
        return _in_shell_line(command) if "{}" in command else f"{command} {_INPUT}"
    if not isinstance(command, list):
        return command
    words = [*map(str, command), *([] if any("{}" in str(word) for word in command) else ["{}"])]
    return "exec " + " ".join(
        _INPUT.join(part and shlex.quote(part) for part in word.split("{}")) or "''" for word in words
    )


def _in_shell_line(line: str) -> str:
    """Replaces each {}, also inside quotes."""

    def replace(piece: re.Match[str]) -> str:
        closing = piece[0][0] if piece[0][0] in "'\"" else ""
        return piece[0].replace("{}", f"{closing}{_INPUT}{closing}")

    return re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\{\}""", replace, line)
