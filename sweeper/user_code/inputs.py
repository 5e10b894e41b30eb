"""The project files that results depend on: recording them during a run, and detecting changes between runs.

The journal's paths are relative to the project directory, so that a moved project matches.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ..errors import SweeperError
from ..spec.code_inspection import UserCode
from ..store.records import ProjectFile
from .access_recorder import FileAccesses
from .snapshot import FileSignature, ProjectSnapshot, is_within

ABSENT = ""
"""The digest of a file that does not exist."""


class InputTracker:
    """Compares the project directory with the journal's records, and turns accesses into new records."""

    def __init__(self, snapshot: ProjectSnapshot, code: UserCode, stores_contents: bool) -> None:
        """With `stores_contents`, an input's record has its content, which an exported model needs."""
        self._snapshot, self._stores_contents = snapshot, stores_contents
        self._code = code
        self._code_paths = {os.path.join(code.root, path) for path in code.files}
        self._code_paths.update(snapshot.code_symlinks.values())
        self._started_ns = time.time_ns()
        self._digests: dict[str, tuple[str, FileSignature | None]] = {}

    def find_changes(self, records: Iterable[ProjectFile]) -> dict[str, str]:
        """Return the current digest or listing of each recorded input that differs."""
        records = list(records)
        outputs = self.list_outputs(records)
        inputs = {self._to_absolute_path(r.path): r for r in records if r.role == "input"}
        inputs = {path: record for path, record in inputs.items() if path not in outputs}
        changes = {r.path: digest for path, r in inputs.items() if (digest := self._get_digest(path)) != r.digest}
        for record in (record for record in records if record.role == "listing"):
            directory = self._to_absolute_path(record.path)
            # A new file matters if it resembles one that was read: another shard, not a report.
            children = (os.path.relpath(path, directory).split("/")[0] for path in inputs)
            suffixes = {Path(name).suffix for name in children if name != ".."} - {".py"}
            recorded_names = set(json.loads(record.digest))
            known_paths = chain(inputs, outputs, self._code_paths, [self._snapshot.project_directory])
            if not any(is_within(path, directory) for path in known_paths):
                # Only the names were used, or a child process read the files in place.
                suffixes = {Path(name).suffix for name in recorded_names} - {".py"}
            names = [
                name
                for name in recorded_names.symmetric_difference(self._list_directory(directory))
                if Path(name).suffix in suffixes and os.path.join(directory, name) not in outputs
            ]
            if names:
                changes[f"{record.path}/"] = json.dumps(sorted(names))
        return changes

    def list_outputs(self, records: Iterable[ProjectFile]) -> set[str]:
        """Return the absolute paths of the recorded outputs, and of the directories that hold them."""
        paths = [Path(self._to_absolute_path(record.path)) for record in records if record.role == "output"]
        return {str(part) for path in paths for part in (path, *path.parents)}

    def build_code_records(self) -> list[ProjectFile]:
        """Return a record, with its content, for each file of the code."""
        return [
            ProjectFile("code", path, hashlib.sha256(content).hexdigest(), content)
            for path, content in self._code.files.items()
        ]

    def build_records(
        self, accesses: FileAccesses, known: dict[tuple[str, str], ProjectFile], includes_absent: bool
    ) -> list[ProjectFile]:
        """Return the records that `known`, keyed by role and path, lacks.

        Raises SweeperError if an input that was read from the original has changed during the run.
        """
        outputs, inputs = set(accesses.writes), set(accesses.snapshot_reads)
        for path in accesses.direct_reads - outputs:
            relative_path = self._to_relative_path(path)
            if ("output", relative_path) in known:
                continue
            signature = FileSignature.read(path)
            if ("input", relative_path) not in known and path not in self._code_paths:
                # A native library may have written it, which no audit hook sees.
                (outputs if signature and signature.modified_ns > self._started_ns else inputs).add(path)
            elif self._has_changed(path, signature):
                raise SweeperError(
                    f"{path} changed during the run, and your code reads it outside the snapshot (by an absolute "
                    "path, or because of its size). Run the sweep again to train on its new content."
                )
        records = [ProjectFile("output", self._to_relative_path(path)) for path in outputs]
        for path in inputs - outputs - self._code_paths:
            relative_path = self._to_relative_path(path)
            if ("input", relative_path) not in known and ("output", relative_path) not in known:
                is_absent = path in accesses.snapshot_reads and path not in self._snapshot.contents
                digest = ABSENT if is_absent else self._get_digest(path)
                content = self._snapshot.contents.get(path) if self._stores_contents else None
                if digest != ABSENT or includes_absent:
                    records.append(ProjectFile("input", relative_path, digest, content))
        for path in accesses.listings:
            if ("listing", self._to_relative_path(path)) not in known:
                records.append(
                    ProjectFile("listing", self._to_relative_path(path), json.dumps(self._list_directory(path)))
                )
        return [record for record in records if (record.role, record.path) not in known]

    def _get_digest(self, path: str) -> str:
        """Return the digest that the file had when the run first needed it."""
        if path not in self._digests:
            if (content := self._snapshot.contents.get(path)) is not None:
                self._digests[path] = hashlib.sha256(content).hexdigest(), self._snapshot.signatures[path]
            else:
                signature = FileSignature.read(path)
                self._digests[path] = _hash_file(path), signature
        return self._digests[path][0]

    def _has_changed(self, path: str, signature: FileSignature | None) -> bool:
        digest = self._get_digest(path) if path in self._digests or path in self._snapshot.contents else ABSENT
        return signature != self._digests.get(path, (ABSENT, None))[1] and _hash_file(path) != digest

    def _list_directory(self, directory: str) -> list[str]:
        names = self._snapshot.listings.get(directory)
        if names is None:
            names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
        return [name for name in names if not name.startswith(".") and name != "__pycache__"]

    def _to_absolute_path(self, relative_path: str) -> str:
        return os.path.normpath(os.path.join(self._snapshot.project_directory, relative_path))

    def _to_relative_path(self, path: str) -> str:
        return os.path.relpath(path, self._snapshot.project_directory)


def _hash_file(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ABSENT
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
