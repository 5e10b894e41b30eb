"""The workspace layout: one directory per sweep, next to the embedded MLflow store."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from ..errors import InputError, SweeperError
from .journal import Journal
from .project_location import relocate_metadata
from .records import SweepMetadata, SweepStatus
from .sweep_reference import SweepId, resolve_reference


@dataclass(frozen=True)
class SweepDirectory:
    """The directory that contains one sweep's files."""

    path: Path

    @property
    def workspace(self) -> Workspace:
        """The workspace that contains this directory."""
        return Workspace(self.path.parent.parent)

    @property
    def journal_file(self) -> Path:
        """The path of the journal."""
        return self.path / "journal.db"

    @property
    def log_file(self) -> Path:
        """The path of the sweep's log."""
        return self.path / "sweep.log"

    @property
    def snapshot_directory(self) -> Path:
        """The directory of the project snapshot during a local run. The suffix prevents indexing on macOS."""
        return self.path / "snapshot.noindex"

    @property
    def mlflow_link_file(self) -> Path:
        """The file to which the sync worker writes the URL of the sweep's leaderboard in MLflow."""
        return self.path / "mlflow-link.txt"

    @property
    def stop_reason_file(self) -> Path:
        """The file in which `sweeper stop` identifies itself before it signals the driver."""
        return self.path / "stop-reason.txt"

    def open_journal(self) -> Journal:
        """Open the journal for reading."""
        return Journal(self.journal_file)

    def load_metadata(self) -> SweepMetadata | None:
        """Open the journal and return the current metadata, or None if the sweep has never started."""
        if not self.journal_file.exists():
            return None
        with self.open_journal() as journal:
            return self.read_metadata(journal)

    def read_metadata(self, journal: Journal) -> SweepMetadata | None:
        """Return the current metadata, with its paths relocated to the project's current directory."""
        metadata = journal.read_document(SweepMetadata)
        return metadata and relocate_metadata(metadata, self.workspace.path)

    def read_mlflow_link(self) -> str | None:
        """Return the URL of the sweep's leaderboard in MLflow, or None if it has not been written."""
        return self.mlflow_link_file.read_text().strip() if self.mlflow_link_file.exists() else None

    def read_status(self, journal: Journal) -> SweepStatus:
        """Return the stored status, or `interrupted` if it is `running` and no driver holds the lock."""
        # Check the lock first: a driver that exits concurrently writes its status before it releases the lock.
        has_driver = self.has_active_driver()
        status = journal.read_document(SweepStatus) or SweepStatus(state="running")
        if status.state == "running" and not has_driver:
            return status.model_copy(update={"state": "interrupted", "reason": "its driver died"})
        return status

    def has_active_driver(self) -> bool:
        """Return whether a process holds the driver lock."""
        try:
            with filelock.FileLock(self.path / "driver.lock", timeout=0.05, poll_interval=0.01):
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    @contextmanager
    def acquire_driver_lock(self, name: str) -> Iterator[None]:
        """Hold the exclusive driver lock. The operating system releases it if the process dies.

        Raises InputError if another driver holds it.
        """
        lock = filelock.FileLock(self.path / "driver.lock", timeout=1)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not (gitignore_path := self.path.parent / ".gitignore").exists():
                gitignore_path.write_text("*\n")
            lock.acquire()
        except filelock.Timeout:
            with self.open_journal() as journal:
                status = journal.read_document(SweepStatus)
            raise InputError(f"{name} is already running{f' as {status.driver}' if status else ''}") from None
        except OSError as error:
            raise SweeperError(
                f"cannot write to the workspace {self.workspace.path}: {error.strerror}; "
                "choose another with --workspace"
            ) from None
        try:
            yield
        finally:
            lock.release()


@dataclass(frozen=True)
class Workspace:
    """The directory that contains all sweeps and the embedded MLflow store."""

    path: Path

    @classmethod
    def from_path(cls, path: str | os.PathLike[str] | None = None) -> Workspace:
        """Return the workspace at `path`, which defaults to $SWEEPER_WORKSPACE and then to ./.sweeper."""
        return cls(Path(path or os.environ.get("SWEEPER_WORKSPACE") or ".sweeper").expanduser().absolute())

    def get_sweep_directory(self, name: str, owner: str | None = None) -> SweepDirectory:
        """Return the directory for a new sweep. A name can be any text, so the path consists of a slug and a hash."""
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "sweep"
        key = f"{owner}\0{name}" if owner else name
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:8]
        return SweepDirectory(self.path / "sweeps" / f"{slug}-{digest}")

    def list_sweep_directories(self) -> list[SweepDirectory]:
        """Return the directories that contain a journal, sorted by path."""
        return [
            SweepDirectory(journal_path.parent) for journal_path in sorted((self.path / "sweeps").glob("*/journal.db"))
        ]

    def find_owned_directory(self, sweep_id: SweepId) -> SweepDirectory | None:
        """Return the directory of the sweep with exactly this name and owner, or None.

        A sweep that got its owner after it was created is in the directory of its plain name.
        """
        for owner in dict.fromkeys((sweep_id.owner, None)):
            metadata = (sweep_directory := self.get_sweep_directory(sweep_id.name, owner)).load_metadata()
            if metadata and metadata.owner == sweep_id.owner:
                return sweep_directory
        return None

    def find_sweep_directory(
        self, reference: str, caller: str | None = None, is_modifying: bool = False
    ) -> SweepDirectory:
        """Return the directory of an existing sweep. See `resolve_reference` for the arguments and errors."""
        if sweep_directory := self.find_owned_directory(SweepId(reference, caller)):
            return sweep_directory
        directories = {}
        for sweep_directory in self.list_sweep_directories():
            with suppress(SweeperError):  # an unreadable journal of another sweep
                if metadata := sweep_directory.load_metadata():
                    directories[metadata.sweep_id] = sweep_directory
        return directories[resolve_reference(reference, directories, caller, str(self.path), is_modifying)]
