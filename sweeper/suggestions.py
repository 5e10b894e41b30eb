"""Spelling suggestions for error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the most similar of `valid_names`, ignoring case, or None if none is similar."""
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = get_close_matches(name.lower(), names_by_lowercase, n=1)
    return names_by_lowercase[matches[0]] if matches else None
