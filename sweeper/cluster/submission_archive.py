"""Builds and loads the archive of a sweep file and the files that it references, preserving their relative paths."""

import io
import json
import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from ..data.readers.formats import list_data_files
from ..engine.jobs_api import MAX_UPLOAD_BYTES
from ..errors import InputError, SweeperError
from ..json_keys import pin_json_keys
from ..planning.journal_binding import list_recorded_inputs
from ..planning.sweep_builder import collect_spec_code, collect_tester_code
from ..spec.code_inspection import MAX_CODE_BYTES
from ..spec.loader import STANDARD_INPUT, parse_spec
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument, parse_document
from ..store.workspace import Workspace
from ..user_code.references import find_referenced_files

# Ray adds the extracted archive to sys.path, so these names are not valid module names.
_MANIFEST_NAME = "sweep-manifest.json"
_FILES_DIRECTORY = "sweep-files"
_MAX_COMPRESSION_RATIO = 10
_MAX_LISTED_PATHS = 10


class _Manifest(BaseModel):
    model_config = pin_json_keys(sweep_path="file", source_name="origin", overrides="sets")

    sweep_path: str
    """The sweep file's path, relative to the archive's files directory."""
    source_name: str
    overrides: list[str]


@dataclass(frozen=True)
class SubmissionArchive:
    """The ZIP file that `submit` uploads, with the paths that it reports to the user."""

    content: bytes
    remote_paths: list[str]
    """Paths and URIs that are not uploaded, so the cluster must be able to read them."""
    discovered_paths: list[str]
    """Files that are uploaded because the code references them or has read them, relative to the sweep file."""

    def list_notes(self) -> list[str]:
        """Return the messages for the user that name those paths."""
        notes = [f"Not uploaded; the cluster must be able to read: {path}" for path in self.remote_paths]
        if paths := self.discovered_paths:
            path_list = ", ".join(paths[:_MAX_LISTED_PATHS]) + (", …" if len(paths) > _MAX_LISTED_PATHS else "")
            notes.insert(0, f"Also uploaded, because the code uses them: {path_list}")
        return notes


def build_archive(
    file: Path,
    overrides: Sequence[str],
    spec: SweepSpec,
    workspace: Workspace,
    generated_files: Mapping[Path, bytes] | None = None,
) -> SubmissionArchive:
    """Return the archive of the sweep file `file`, its data and its code.

    Data at an absolute path is included only if it exists on this machine and is within the upload limit.
    `generated_files` are the contents, by absolute path, of files that are not on disk; `file` can be one.
    """
    if file == STANDARD_INPUT:
        raise InputError("submit uploads a sweep file, so it cannot read the sweep from standard input")
    file = Path(os.path.abspath(file))
    generated_files = generated_files or {}
    files, remote_paths = {file, *generated_files}, []
    discovered_paths: list[Path] = []
    relocated_settings: dict[str, str | list[str]] = {}

    def make_relative(configured_path: str) -> str:
        """Return `configured_path`, made relative to the sweep file if it is absolute."""
        is_absolute = os.path.isabs(os.path.expanduser(configured_path))
        return (
            os.path.join(".", os.path.relpath(spec.resolve_path(configured_path), spec.base_directory))
            if is_absolute
            else configured_path
        )

    relative_spec = spec.rewrite_paths(make_relative)
    for key, configured_path in spec.data_paths.items():
        data_files = [] if "://" in configured_path else _expand_data_path(Path(spec.resolve_path(configured_path)))
        if not data_files or (os.path.isabs(configured_path) and _sum_file_sizes(data_files) > MAX_UPLOAD_BYTES):
            remote_paths.append(configured_path)
        else:
            files.update(data_files)
            relocated_settings[f"data.{key}"] = relative_spec.data_paths[key]
    if code := collect_spec_code(spec):
        files.update(Path(code.root, path) for path in code.files)
        files.update(Path(spec.resolve_path(listed_path)) for listed_path in spec.files)
        referenced_paths = find_referenced_files(code, file.parent) | _list_local_inputs(workspace, file)
        if tester_code := collect_tester_code(spec):
            files.update(Path(tester_code.root, path) for path in tester_code.files)
            referenced_paths |= find_referenced_files(tester_code, file.parent)
            relocated_settings |= relative_spec.model_dump(include={"tester"})
        remaining_bytes = MAX_CODE_BYTES - sum(map(len, code.files.values()))
        for path in sorted(referenced_paths - files, key=lambda path: (path.stat().st_size, path)):
            remaining_bytes -= path.stat().st_size
            if remaining_bytes >= 0:
                discovered_paths.append(path)
            else:
                remote_paths.append(os.path.relpath(path, file.parent))
        files.update(discovered_paths)
        relocated_settings |= relative_spec.model_dump(include={spec.trainer_type.value, "files"})

    root = Path(os.path.commonpath([path.parent for path in files]))
    path_overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in relocated_settings.items()]
    manifest = _Manifest(
        sweep_path=file.relative_to(root).as_posix(), source_name=file.name, overrides=[*overrides, *path_overrides]
    )
    return SubmissionArchive(
        _write_zip(manifest, root, sorted(files - generated_files.keys()), generated_files),
        remote_paths,
        sorted(os.path.relpath(path, file.parent) for path in discovered_paths),
    )


def persist_files(extracted_directory: Path, job_directory: Path) -> None:
    """Copy the extracted archive to `job_directory`, because Ray deletes its copy when the job ends."""
    shutil.copytree(extracted_directory / _FILES_DIRECTORY, job_directory / _FILES_DIRECTORY)
    shutil.copy(extracted_directory / _MANIFEST_NAME, job_directory)


def load_submitted_spec(job_directory: Path) -> tuple[SweepSpec, YamlDocument]:
    """Return the spec and the YAML document of the submission in `job_directory`."""
    manifest = _Manifest.model_validate_json((job_directory / _MANIFEST_NAME).read_bytes())
    file = job_directory / _FILES_DIRECTORY / manifest.sweep_path
    document = parse_document(file.read_bytes(), manifest.source_name)
    return parse_spec(document, file.parent, file.stem, manifest.overrides), document


def strip_archive_paths(text: str, job_directory: Path) -> str:
    """Return `text` without the head's path prefix, so that it names files as the client does."""
    return text.replace(f"{job_directory / _FILES_DIRECTORY}/", "")


def _list_local_inputs(workspace: Workspace, sweep_path: Path) -> set[Path]:
    """Return the files that the code has read in local runs of this sweep file."""
    paths: set[Path] = set()
    for sweep_directory in workspace.list_sweep_directories():
        with suppress(SweeperError), sweep_directory.open_journal() as journal:
            metadata = sweep_directory.read_metadata(journal)
            if (
                metadata
                and metadata.origin
                and metadata.spec.base_directory / (metadata.origin.file_name or "") == sweep_path
            ):
                paths |= list_recorded_inputs(sweep_path.parent, journal.read_project_files(metadata.context_hash))
    return paths


def _expand_data_path(path: Path) -> list[Path]:
    if path.is_dir():
        return [path, *list_data_files(path)]
    return [path] if path.exists() else []


def _sum_file_sizes(files: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def _write_zip(manifest: _Manifest, root: Path, files: list[Path], generated_files: Mapping[Path, bytes]) -> bytes:
    """Return the ZIP file's bytes. Raises InputError if they exceed MAX_UPLOAD_BYTES."""
    buffer = io.BytesIO()
    sizes = {path: path.stat().st_size for path in files} | {path: len(data) for path, data in generated_files.items()}
    if sum(sizes.values()) < _MAX_COMPRESSION_RATIO * MAX_UPLOAD_BYTES:
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zip_file:
            zip_file.writestr(_MANIFEST_NAME, manifest.model_dump_json())
            for path in files:
                compression = zipfile.ZIP_STORED if path.suffix == ".gz" else None
                zip_file.write(path, Path(_FILES_DIRECTORY, path.relative_to(root)), compression)
            for path, data in generated_files.items():
                zip_file.writestr(Path(_FILES_DIRECTORY, path.relative_to(root)).as_posix(), data)
        if buffer.tell() <= MAX_UPLOAD_BYTES:
            return buffer.getvalue()
    largest = max(sizes, key=sizes.__getitem__)
    raise InputError(
        f"the files are too large to upload: Ray's limit is 100 MiB, and the largest, {largest}, has "
        f"{sizes[largest] / 2**20:,.0f} MiB. Specify the data by its absolute path on the cluster's head, "
        "or by a URI such as s3://bucket/key"
    )
