"""Format numbers, counts and lists for use in sentences."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class SummaryLine(NamedTuple):
    """One labelled line of output, such as `Winner: ...`."""

    topic: str
    text: str


def format_number(value: float) -> str:
    """Return `value` with four significant digits. Trailing zeros are kept, so that a column of scores aligns."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}"


def format_spread(value: float) -> str:
    """Return a standard deviation with two significant digits, or in whole units where `format_number` uses those."""
    return f"{value:,.0f}" if 9.95 <= value < 1e9 else f"{value:#.2g}"


def format_seconds(seconds: float) -> str:
    """Return a training time without its unit."""
    return f"{seconds:,.{4 if seconds < 0.01 else 3 if seconds < 10 else 0}f}"


def format_counts(counts: dict[str, int]) -> str:
    """Return text such as "3 finished, 1 failed"."""
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str], max_items: int = 6) -> str:
    """Return "a, b and c". Items beyond `max_items` are replaced by their count."""
    *leading, last = items
    if len(leading) >= max_items:
        leading, last = leading[: max_items - 1], f"{len(leading) - max_items + 2} more"
    return f"{', '.join(leading)} and {last}" if leading else last


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, ending in an ellipsis if it is longer than `max_length`."""
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def shorten_labels(labels: Sequence[object], max_length: int) -> list[str]:
    """Return `labels` truncated to `max_length`. Where truncation would merge some, they keep the part that differs."""
    texts = list(map(str, labels))
    texts_by_truncation = defaultdict(set)
    for text in texts:
        texts_by_truncation[truncate_text(text, max_length)].add(text)
    shortened: dict[str, str] = {}
    for truncation, group in texts_by_truncation.items():
        prefix = os.path.commonprefix(list(group))  # noqa: RUF071  (labels, not paths)
        # The rest starts at a word boundary if one is near.
        start = max(prefix.rfind(separator) for separator in " _-/,.") + 1
        start = start if len(prefix) - start <= max_length // 4 else len(prefix) - 2
        head = prefix[: max(max_length // 4, max_length - 1 - (max(map(len, group)) - start))]
        for text in sorted(group):
            label = truncation if len(group) == 1 else truncate_text(f"{head}…{text[start:]}", max_length)
            if label in shortened.values():
                label = f"{truncate_text(label, max_length - 4)} #{len(shortened) + 1}"
            shortened[text] = label
    return [shortened[text] for text in texts]
