"""Splits a command's output into lines, and finds the metrics in them."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

MAX_LINE_BYTES = 2**16
_ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_PAIR_PATTERN = re.compile(
    r"(?<![\w./@-])([^\W\d][\w./@-]*+) *+= *+([-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan?|inf(?:inity)?))"
    r"(?![\w:]|[.,]\d|\.\w)",
    re.IGNORECASE,
)
_MAX_NESTING_DEPTH = 5


class LineSplitter:
    """Decodes a byte stream in bounded memory. As on a terminal, a carriage return discards the text before it."""

    def __init__(self) -> None:
        self._partial_line = b""

    def split_lines(self, chunk: bytes) -> list[str]:
        """Return the lines that `chunk` completes. An empty chunk is the end of the stream."""
        if not chunk and not self._partial_line:
            return []
        *lines, partial_line = (self._partial_line + (chunk or b"\n")).split(b"\n")
        self._partial_line = partial_line[-MAX_LINE_BYTES:]
        return [_decode_line(line) for line in lines]


def _decode_line(line: bytes) -> str:
    text = line.rstrip(b"\r").rpartition(b"\r")[2][-MAX_LINE_BYTES:].decode(errors="replace")
    return text if text.isprintable() else _CONTROL_CHARACTER_PATTERN.sub("", _ESCAPE_SEQUENCE_PATTERN.sub("", text))


def parse_metrics(line: str, ranking_metric: str) -> dict[str, float]:
    """Return the numbers of a JSON object, or of `name=value` pairs.

    Pairs among other text count only if they include `ranking_metric`.
    """
    if line.lstrip().startswith("{"):
        try:
            return flatten_metrics(json.loads(line, parse_int=float), ranking_metric)
        except ValueError, RecursionError:
            return {}
    if "=" not in line:
        return {}
    metrics = {name: math.nan if text.lower() == "na" else float(text) for name, text in _PAIR_PATTERN.findall(line)}
    return metrics if ranking_metric in metrics or not _PAIR_PATTERN.sub("", line).strip(" \t,;|") else {}


def flatten_metrics(values: dict[str, Any], ranking_metric: str) -> dict[str, float]:
    """Return the floats of a nested mapping by dotted name. A null `ranking_metric` is NaN, as JavaScript writes it."""

    def iterate_items(mapping: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
        for key, value in mapping.items():
            name = prefix + key.encode(errors="replace").decode()
            if isinstance(value, dict) and depth < _MAX_NESTING_DEPTH:
                yield from iterate_items(value, f"{name}.", depth + 1)
            elif isinstance(value, float) or (value is None and name == ranking_metric):
                yield name, math.nan if value is None else value

    return dict(iterate_items(values, "", 0))
