"""Escape CSV cells that a spreadsheet would evaluate as formulas."""

import re

_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def escape_formula[T](cell: T) -> T | str:
    """Return `cell`, prefixed with an apostrophe if it starts a formula. Numbers, also as text, are unchanged."""
    if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) and not _NUMBER_PATTERN.fullmatch(cell):
        return f"'{cell}"
    return cell
