"""Conversion of users' names and values to forms that every MLflow store accepts."""

import posixpath
import re
import zlib
from functools import cache

from ..spec.sweep_spec import SweepSpec

_INVALID_KEY_CHARACTER = re.compile(r"[^\w/.\- :]")
_MAX_KEY_LENGTH = 200
"""MLflow accepts 250 characters; the remainder is reserved for prefixes."""


@cache
def to_key(name: str) -> str:
    """Return `name` if it is a valid metric or parameter key, and otherwise its hashed key."""
    is_invalid_path = posixpath.normpath(name) != name or name == "." or name.startswith(("..", "/"))
    is_invalid = is_invalid_path or len(name) > _MAX_KEY_LENGTH or _INVALID_KEY_CHARACTER.search(name)
    return to_hashed_key(name) if is_invalid else name


def to_hashed_key(name: str) -> str:
    """Return `name` with its special characters replaced, and a digest that keeps distinct names distinct."""
    return f"{re.sub(r'[^0-9A-Za-z_-]', '_', name)[: _MAX_KEY_LENGTH - 9]}_{compute_digest(ascii(name))}"


def get_experiment_name(spec: SweepSpec) -> str:
    """Return the name of a sweep's experiment. MLflow rejects a blank name, so that is quoted."""
    name = spec.experiment or spec.name
    return name if name.strip() else repr(name)


def to_best_metric_key(metric: str) -> str:
    """Return the key of the best value of `metric`, which never collides with `best_epoch`."""
    return "best_score" if metric == "epoch" else f"best_{to_key(metric)}"


def sanitize_text(text: str, max_length: int = 5000) -> str:
    """Return `text` truncated, without NULs (Postgres rejects them) and without unpaired surrogates."""
    text = text.encode(errors="replace").decode().replace("\0", "?")
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def compute_digest(text: str) -> str:
    """Return the CRC-32 of `text` in hexadecimal. Digests are stored, so `text` has a fixed format."""
    return f"{zlib.crc32(text.encode()):08x}"
