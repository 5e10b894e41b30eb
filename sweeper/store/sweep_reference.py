"""Sweep owners, and the resolution of NAME or OWNER/NAME among a workspace's sweeps."""

import getpass
import os
import socket
from collections.abc import Collection
from typing import NamedTuple

from ..errors import InputError

_MAX_OWNER_LENGTH = 100


class SweepId(NamedTuple):
    """Identifies a sweep in a workspace."""

    name: str
    owner: str | None = None
    """The person who submitted it to a cluster. None for a local sweep, or one submitted by commit 72fa5de."""

    @property
    def qualified_name(self) -> str:
        """OWNER/NAME, or NAME without an owner."""
        return f"{self.owner}/{self.name}" if self.owner else self.name


def get_current_owner() -> str:
    """Return $SWEEPER_OWNER, or else LOGIN@HOST. The host distinguishes people who use a login such as `ubuntu`."""
    if owner := os.environ.get("SWEEPER_OWNER", "").strip():
        if "/" in owner or not owner.isprintable() or len(owner) > _MAX_OWNER_LENGTH:
            raise InputError(
                f"SWEEPER_OWNER must be at most {_MAX_OWNER_LENGTH} printable characters without '/', not {owner!r}"
            )
        return owner
    try:
        login = getpass.getuser()
    except OSError:  # a container's user id without a passwd entry
        login = str(os.getuid())
    return f"{login}@{socket.gethostname().partition('.')[0]}".replace("/", "-")


def resolve_reference(
    reference: str, sweep_ids: Collection[SweepId], caller: str | None, location: str, is_modifying: bool = False
) -> SweepId:
    """Return the sweep that `reference` means to the owner `caller`. Raises InputError if there is none, or several.

    A plain name means the caller's sweep, then one without an owner, and then the only one of that name. With
    `is_modifying`, another owner's sweep needs its qualified name.
    """
    qualified_matches = [sweep_id for sweep_id in sweep_ids if sweep_id.qualified_name == reference]
    for sweep_id in (SweepId(reference, caller), SweepId(reference), *qualified_matches):
        if sweep_id in sweep_ids:
            return sweep_id
    name_matches = [sweep_id for sweep_id in sweep_ids if sweep_id.name == reference]
    if len(name_matches) == 1 and not is_modifying:
        return name_matches[0]
    if name_matches:
        choices = " or ".join(sorted(sweep_id.qualified_name for sweep_id in name_matches))
        raise InputError(
            f"no sweep named {reference!r} belongs to {caller or 'you'}; for another owner's, use {choices}"
        )
    from ..spec.yaml_document import suggest_name

    names = [sweep_id.name if sweep_id.owner == caller else sweep_id.qualified_name for sweep_id in sweep_ids]
    available_names = f"; its sweeps are: {', '.join(names)}" if names else ""
    raise InputError(f"no sweep named {reference!r} in {location}{suggest_name(reference, names) or available_names}")
