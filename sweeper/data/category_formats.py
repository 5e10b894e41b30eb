"""Infers which spellings in a column are one category, from all of its rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from sweeper.runtime.categories import MAX_CASE_SENSITIVE_LENGTH, compute_loose_key, convert_to_text, normalize_spelling
from sweeper.runtime.schema import ColumnSchema

_LONG_INTEGER_PATTERN = re.compile(r"[-+]?\d{16,}")


def infer_category_format(value_counts: Mapping[Any, int]) -> ColumnSchema:
    """Return the format keys for a column with this row count of each value, missing values excluded."""
    counts: Counter[str] = Counter()
    for value, count in value_counts.items():
        counts[convert_to_text(value)] += count
    case_aliases = _infer_case_aliases(counts)
    spellings = defaultdict(set)
    for text in counts:
        spellings[compute_loose_key(text, case_aliases)].add(normalize_spelling(text, case_aliases))
    long_ids = [*filter(_LONG_INTEGER_PATTERN.fullmatch, counts)]
    exact_keys = {key for key, forms in spellings.items() if len(forms) > 1}
    # The loose key of a signed integer is a float, which neighboring ids share.
    exact_keys |= {compute_loose_key(text, {}) for text in long_ids if not text.isdecimal()}
    return {"case_aliases": case_aliases, "exact_keys": sorted(exact_keys), "has_long_ids": bool(long_ids)}


def _infer_case_aliases(counts: Counter[str]) -> dict[str, str]:
    """Map each casefolded short value to its most frequent spelling.

    In a column of only short codes, spellings that differ in case stay distinct and get no alias.
    """
    spellings = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        if len(text) <= MAX_CASE_SENSITIVE_LENGTH and text.lower() != text.upper():
            spellings[text.casefold()].append(text)
    has_words = any(len(text) > MAX_CASE_SENSITIVE_LENGTH and not text.isdecimal() for text in counts)
    return {folded: forms[0] for folded, forms in sorted(spellings.items()) if has_words or len(forms) == 1}
