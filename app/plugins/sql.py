"""Splits SQL into statements, since the servers take one at a time and with no semicolon."""

import re

# Each piece may also end with the text, so that a quote which is never closed costs no second look.
_COMMENT = r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))"
_PLAIN = re.compile(rf"""{_COMMENT}|'[^']*'?|"[^"]*"?|[^-/'";]+|.""", re.DOTALL)
_ESCAPING = re.compile(rf"""{_COMMENT}|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|`[^`]*`?|[^-/'"`;]+|.""", re.DOTALL)


def statements_in(sql: str, backslashes: bool) -> list[str]:
    """Hive escapes with backslashes and quotes names with backticks; Trino does neither."""
    statements, start, has_code = [], 0, False
    for piece in (_ESCAPING if backslashes else _PLAIN).finditer(sql):
        if piece[0] == ";":
            statements += [sql[start : piece.start()].strip()] if has_code else []
            start, has_code = piece.end(), False
        elif not (piece["comment"] or piece[0].isspace()):
            has_code = True
    return [*statements, sql[start:].strip()] if has_code else statements
