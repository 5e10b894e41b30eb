"""The messages between the driver and a worker."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from trainers.checkpoint_budget import CheckpointBudget
from trainers.interface import FitRequest, FitUpdate, Problem, Split

from ..command.invocation import CommandSettings
from ..data.dataset import RawRows
from ..spec.code_inspection import CodeReference
from ..spec.trainer_type import TrainerType
from ..user_code.access_recorder import FileAccesses
from ..user_code.snapshot import ProjectSnapshot


@dataclass(frozen=True)
class LocalWorkerPaths:
    """Paths for the workers of an embedded Ray."""

    home_directory: str
    """The user's home directory. Ray's processes start with a temporary one."""
    log_file: str


@dataclass(frozen=True)
class WorkerContext:
    """Sent to each worker once. It has no test rows."""

    trainer_type: TrainerType
    problem: Problem
    train: Split | None
    validation: Split | None
    project_snapshot: ProjectSnapshot | None
    local_paths: LocalWorkerPaths | None = None
    command: CommandSettings | None = None
    raw_rows: tuple[RawRows, RawRows] | None = None
    """The training and validation rows, for a trainer's `frames`."""
    has_explicit_metric: bool = True


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one pack reserves."""

    cpus: float
    gpus: float = 0

    def to_bundle(self) -> dict[str, float]:
        """Return the nonzero amounts by Ray's resource names."""
        return {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}


@dataclass
class TrainJob:
    """Train a pack."""

    seed: int
    fit_requests: list[FitRequest]
    remaining_seconds: float | None = None
    checkpoint_budget: CheckpointBudget = field(default_factory=CheckpointBudget)
    interval_scale: float = 1.0
    """See `compute_interval_scale`."""


@dataclass
class EvaluationJob:
    """Evaluate the winner's `best_weights` on the validation rows and on `test`, and select an ensemble."""

    fit_requests: list[FitRequest]
    """The winner, followed by the rest of the ensemble's pool."""
    test: Split | None
    threshold: float | None
    """The winner's. If None, it is fitted."""
    selects_ensemble: bool = False
    pool_timeout_seconds: float = math.inf
    """After this long, no further fit joins the pool."""


@dataclass
class TesterJob:
    """Call the user's `tester` for the winner, whose `best_weights` are its output files."""

    seed: int
    fit_request: FitRequest
    tester: CodeReference
    """Its path is relative to the project directory."""
    test: Split | None
    raw_test: RawRows | None


type Job = TrainJob | EvaluationJob | TesterJob


@dataclass(frozen=True)
class WorkerStatus:
    """What a worker that is late with its report is doing."""

    request_index: int
    """The index of the running loop; -1 if the job's fits run together or none has started."""
    is_idle: bool
    """Whether its processes use no CPU time."""


@dataclass(frozen=True)
class Crash:
    """The death of a worker process on a node that is still alive."""

    kind: Literal["fault", "killed", "terminated"]
    """By a signal that its own code caused; without a trace, as by SIGKILL; or by SIGTERM or preemption."""
    cause: str
    request_index: int = -1
    """As in `WorkerStatus`."""
    stack: str = ""


@dataclass
class JobReport:
    """A job's results since its previous report."""

    fit_updates: list[FitUpdate] = field(default_factory=list)
    is_done: bool = True
    needs_restart: bool = False
    """The worker's process has leaked memory or lost its CUDA context, and must get no other job."""
    evaluation: dict[str, Any] | None = None
    member_limit: int | None = None
    """The pack was too large: the maximum member count for this worker."""
    error: str | None = None
    """The traceback of an exception that belongs to no single fit."""
    file_accesses: FileAccesses | None = None
