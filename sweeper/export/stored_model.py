"""Reads a model from the journal: its description, its weights and the user's files."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from trainers.file_archive import Files, deserialize_files
from trainers.objective import DEFAULT_THRESHOLD

from ..errors import InputError, SweeperError
from ..results.ranking import CandidateResult
from ..results.results import Results
from ..runtime.schema import upgrade_encoding
from ..store.evaluation_records import EnsembleEvaluation, EnsembleMember
from ..store.journal import Journal
from ..store.records import Fit
from ..user_code.stored import read_stored_code


@dataclass(frozen=True)
class StoredModel:
    """The arguments of `runtime.predictor.Predictor`."""

    description: dict[str, Any]
    weights: list[bytes]
    """For each of the description's `members`."""
    code_files: dict[str, bytes]
    """By relative path."""


def has_model(results: Results) -> bool:
    """Return whether the sweep has a winner with weights."""
    return results.metadata.trainer_type.produces_model and results.best is not None


def select_candidate(results: Results) -> CandidateResult:
    """Return the candidate that `results` was opened with, by default the winner. Raises unless it has a model."""
    if not results.metadata.trainer_type.produces_model:
        key = results.metadata.trainer_type.value
        raise InputError(f"{results.name} has no model: it ran your own `{key}:`, whose weights are not stored")
    if (candidate := results.requested or results.best) is None:
        raise SweeperError(f"{results.name} has no model: no candidate has a score")
    if candidate.best_fit is None:
        raise InputError(f"candidate {candidate.id} has no model: its state is {candidate.state}")
    return candidate


def get_served_ensemble(results: Results) -> EnsembleEvaluation | None:
    """Return the sweep's ensemble, unless `results` was opened with a candidate."""
    return None if results.requested else results.ensemble


def get_served_threshold(results: Results) -> float | None:
    """Return the model's threshold. None if none was fitted, as for a fit that has not finished."""
    candidate = select_candidate(results)
    if evaluation := get_served_ensemble(results) or (results.evaluation if candidate is results.best else None):
        return evaluation.threshold
    assert candidate.best_fit is not None
    return candidate.best_fit.threshold


def list_served_members(results: Results) -> list[EnsembleMember]:
    """Return the fits of the model: those of the ensemble, or the best one of the selected candidate."""
    if ensemble := get_served_ensemble(results):
        return ensemble.members
    fit = select_candidate(results).best_fit
    assert fit is not None
    return [EnsembleMember(key=fit.key, weight=1)]


def read_stored_model(results: Results) -> StoredModel:
    """Return the model that has the reported scores. Raises SweeperError if the journal no longer has it."""
    metadata, members, ensemble = results.metadata, list_served_members(results), get_served_ensemble(results)
    assert metadata.data is not None
    member_entries, weights = [], []
    with results.directory.open_journal() as journal, journal.transaction():
        code = read_stored_code(journal, metadata)
        for member in members:
            candidate = results.get_candidate(member.key.candidate_id)
            weights.append(_read_weights(journal, next(fit for fit in candidate.fits if fit.key == member.key)))
            params, arguments = metadata.split_params(candidate.params)
            member_entries.append({"params": params, "arguments": arguments, "weight": member.weight})

    threshold = get_served_threshold(results)
    description = {
        "problem": metadata.get_problem_json(),
        "members": member_entries,
        "temperature": ensemble.temperature if ensemble else 1,
        "threshold": DEFAULT_THRESHOLD if threshold is None else threshold,
        "entry": (code.entry_path, metadata.entry_point[1]) if code and metadata.entry_point else None,
        "working_directory": code.working_directory if code else None,
        "encoding": upgrade_encoding(metadata.data.encoding),
        "classes": metadata.data.classes,
        "outputs": ["prediction", *(f"probability_{label}" for label in metadata.data.classes)],
    }
    code_files = dict(code.files) if code else {}
    if code and not any(PurePosixPath(path).is_relative_to(code.working_directory) for path in code_files):
        code_files[f"{code.working_directory}/.keep"] = b""  # artifact stores drop empty directories
    return StoredModel(description, weights, code_files)


def read_output_files(results: Results) -> Files:
    """Return what the requested candidate, by default the winner, kept in a trainer's `output_directory`."""
    candidate = results.requested or results.best
    if results.metadata.trainer_type.produces_model or not (candidate and (fit := candidate.best_fit)):
        return {}
    with results.directory.open_journal() as journal, journal.transaction():
        return deserialize_files(_read_weights(journal, fit)) if journal.has_tensors(fit.key, "best") else {}


def _read_weights(journal: Journal, fit: Fit) -> bytes:
    if journal.read_fits(after_revision=fit.revision).get(fit.key, fit).best_history != fit.best_history:
        raise SweeperError(f"candidate {fit.candidate_id} is still training and has just improved; try again")
    if (weights := journal.read_tensors(fit.key, "best")) is None:
        raise SweeperError(f"the weights of candidate {fit.candidate_id} are missing from the journal, or corrupt")
    return weights


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files` by their relative paths. Raises SweeperError for a path outside `directory`."""
    for path, content in files.items():
        if ".." in Path(path).parts or Path(path).is_absolute():
            raise SweeperError(f"the journal names a file outside the model's code: {path}")
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
