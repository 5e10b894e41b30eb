"""Maps each spelling of a category to its key.

Spellings with one normalized form, which differ only in case or padding, always share a key. Spellings with
one loose key, such as 01, 1 and 1.0, share it too, unless the source contained several of them: then the
column's "exact_keys" lists the loose key, and each keeps its normalized form. Null there lists every key.
"""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from .schema import BOOLEAN_VALUES, ColumnSchema, get_missing_markers

MAX_CASE_SENSITIVE_LENGTH = 2
"""Case can distinguish short codes, such as the genotypes AA, Aa and aa. "case_aliases" has the exceptions."""


def compute_category_keys(column: ColumnSchema, values: Iterable[Any]) -> list[str]:
    """Return the key of each value, and "" for a missing one."""
    missing_markers, case_aliases = get_missing_markers(column), column["case_aliases"]
    exact_keys = None if column["exact_keys"] is None else set(column["exact_keys"])

    def compute_key(text: str) -> str:
        if text.lower() in missing_markers:
            return ""
        if exact_keys is None or (loose_key := compute_loose_key(text, case_aliases)) in exact_keys:
            return normalize_spelling(text, case_aliases)
        return loose_key

    return [compute_key(convert_to_text(value)) for value in values]


def convert_to_text(value: Any) -> str:
    """Return the trimmed text of a cell of any type. A float that is an exact integer loses its ".0"."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return unicodedata.normalize("NFKC", str(value)).strip()


def normalize_spelling(text: str, case_aliases: Mapping[str, str]) -> str:
    """Return `text` without case, and without a period after its last letter."""
    if len(text) > MAX_CASE_SENSITIVE_LENGTH:
        text = (text[:-1] if text[-1] == "." and text[-2].isalpha() else text).casefold()
    return case_aliases.get(text.casefold(), text) if case_aliases else text


def compute_loose_key(text: str, case_aliases: Mapping[str, str]) -> str:
    """Return the key that 01, 1, 1.0 and true have in common."""
    if text.isdecimal():
        return text.lstrip("0") or "0"
    if math.isfinite(number := parse_float(text)):
        return repr(number).removesuffix(".0")
    if len(text) > MAX_CASE_SENSITIVE_LENGTH:
        text = text.casefold().removesuffix(".")
    return case_aliases.get(text.casefold(), text)


def parse_float(text: str) -> float:
    """Return the value of a float literal, of true or of false, and otherwise NaN."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return BOOLEAN_VALUES.get(text.lower(), math.nan)
