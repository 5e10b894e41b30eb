"""The files that the user's code uses in place, through a link in the snapshot to their own original.

Renaming or removing such a link would not affect the file. Each method is called just before the operation
that it is named after, and applies it to the original.
"""

import os
import shutil
import threading
from contextlib import suppress

from .snapshot import FileSignature, ProjectSnapshot, is_within

LINK_PREFIX = "/."
"""Starts the target of each link that is made here, to distinguish it from those that the code creates."""


class InPlaceFiles:
    """Paths are absolute. Those outside the extracted snapshot are ignored."""

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._snapshot, self._directory = snapshot, snapshot.locate_copy("")

    def prepare_update(self, path: str) -> None:
        """Replace an unchanged copy by a link, since other programs may be updating the original too."""
        if not is_within(path, self._directory) or os.path.realpath(path) != path:
            return
        original = self._get_original(path)
        is_unchanged = FileSignature.read(path) == self._snapshot.signatures.get(original)
        if is_unchanged and os.path.isdir(os.path.dirname(path)) and not os.path.isdir(path):
            os.makedirs(os.path.dirname(original), exist_ok=True)
            self._replace_with_link(path, original)

    def prepare_rename(self, source: str, destination: str) -> None:
        """Rename the original of each link at or below `source`."""
        source, destination = _resolve_parent(source), _resolve_parent(destination)
        if not os.path.isdir(os.path.dirname(destination)) or is_within(destination, source):
            return
        for path in filter(self._is_link, self._list_entries(source)):
            if is_within(destination, self._directory):
                new_original = self._get_original(destination) + path.removeprefix(source)
                os.makedirs(os.path.dirname(new_original), exist_ok=True)
                os.rename(self._get_original(path), new_original)
                self._replace_with_link(path, new_original)
            else:  # the file itself must arrive there, not a link
                os.unlink(path)
                shutil.move(self._get_original(path), path)
        self._remove_empty_originals(source)

    def prepare_remove(self, path: str) -> None:
        """Remove the original of a link, or of an output that was published as a hard link."""
        path = _resolve_parent(path)
        original = self._get_original(path)
        if self._is_link(path) or (original != path and os.path.samestat(os.lstat(path), os.lstat(original))):
            os.unlink(original)

    def prepare_remove_tree(self, directory: str) -> None:
        """Remove the originals as `prepare_remove` does, and those of linked directories."""
        directory = _resolve_parent(directory)
        for path in self._list_entries(directory) if os.path.isdir(directory) else ():
            original = self._get_original(path)
            with suppress(OSError):  # the code's own call reports what it cannot remove
                if self._is_link(path) and os.path.isdir(original) and not os.path.islink(original):
                    shutil.rmtree(original)
                    os.unlink(path)
                    os.mkdir(path)  # rmtree refuses a link
                elif path != directory:
                    self.prepare_remove(path)
        self._remove_empty_originals(directory)

    def _remove_empty_originals(self, directory: str) -> None:
        if is_within(directory, self._directory) and not os.path.islink(directory):
            for path, _, _ in os.walk(directory, topdown=False):
                with suppress(OSError):  # it is not empty
                    os.rmdir(self._get_original(path))

    def _get_original(self, path: str) -> str:
        return path.removeprefix(self._directory) if is_within(path, self._directory) else path

    def _is_link(self, path: str) -> bool:
        return os.path.islink(path) and os.path.normpath(os.readlink(path)) == self._get_original(path)

    def _list_entries(self, path: str) -> list[str]:
        """Return the files and links at or below a path in the snapshot."""
        if not is_within(path, self._directory):
            return []
        if os.path.islink(path) or not os.path.isdir(path):
            return [path]
        return [entry for name in os.listdir(path) for entry in self._list_entries(os.path.join(path, name))]

    def _replace_with_link(self, path: str, original: str) -> None:
        link_path = self._snapshot.control_directory / f"link-{threading.get_native_id()}"
        os.symlink(LINK_PREFIX + original, link_path)
        os.replace(link_path, path)


def _resolve_parent(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
