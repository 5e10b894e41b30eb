"""Checks that two sweeps' validation rows come from the same data."""

from ..data.row_identity import RowIdentity, RowSource
from ..errors import InputError
from ..results.formatting import format_list


def check_same_data(names: tuple[str, str], identity_a: RowIdentity, identity_b: RowIdentity) -> None:
    """Raise an InputError that names the cause, unless equal row ids of the two sweeps denote equal rows."""
    for source_a, source_b in zip(identity_a.sources[::-1], identity_b.sources[::-1], strict=False):
        if cause := _describe_difference(source_a, source_b):
            raise build_mismatch_error(names, cause)


def build_mismatch_error(names: tuple[str, str], cause: str) -> InputError:
    """Return the error for sweeps whose rows differ."""
    return InputError(f"cannot compare {names[0]} and {names[1]}, because their rows differ: {cause}")


def _describe_difference(a: RowSource, b: RowSource) -> str | None:
    """Return why the sources differ. One may have columns that the other lacks."""
    if a.row_count != b.row_count:
        return (
            f"their validation rows come from data of {a.row_count:,} and of {b.row_count:,} rows. "
            "To compare other training data, give both the same data.validation file"
        )
    if a.target_checksum != b.target_checksum:
        if a.target != b.target:
            return f"their targets are {a.target!r} and {b.target!r}"
        return f"the target {a.target!r} has other values, or the rows are in another order"
    if not (shared_names := [name for name in a.column_checksums if name in b.column_checksums]):
        return "their data has no column in common besides the target"
    if changed_names := [name for name in shared_names if a.column_checksums[name] != b.column_checksums[name]]:
        return (
            f"the values of {format_list(map(repr, changed_names))} differ. "
            "If a column was transformed on the same rows, give it a new name"
        )
    return None
