"""Decides which fits are isolated, and which fail, when their worker process dies."""

from collections import Counter
from collections.abc import Sequence

from ..engine.messages import Crash
from ..spec.trainer_type import TrainerType
from ..store.records import FitKey

_CRASHES_BEFORE_ISOLATION = {
    TrainerType.MLP: 3,
    TrainerType.USER_MODULE: 2,
    TrainerType.USER_LOOP: 1,
    TrainerType.COMMAND: 1,
}
_ISOLATED_RETRY_COUNT = 2
MAX_TERMINATIONS = 20
"""Consecutive terminations on a node that stays alive. Only code that terminates its own process reaches this."""


class CrashPolicy:
    """Counts each fit's crashes since its last progress. A lost node is no crash, and is never recorded."""

    def __init__(self, trainer_type: TrainerType) -> None:
        self._isolation_threshold = _CRASHES_BEFORE_ISOLATION[trainer_type]
        self._max_crashes = self._isolation_threshold + _ISOLATED_RETRY_COUNT
        self._crash_counts: Counter[FitKey] = Counter()
        self._termination_counts: Counter[FitKey] = Counter()
        self.exclusive_keys: set[FitKey] = set()
        """Fits whose last attempt runs while no other job does, since another job may have used up the memory."""

    def get_isolated_keys(self) -> set[FitKey]:
        """Return the fits that get a pack each."""
        return {key for key, count in self._crash_counts.items() if count >= self._isolation_threshold}

    def record_progress(self, key: FitKey) -> None:
        """Reset the fit's counts, because it has completed a new epoch."""
        del self._crash_counts[key], self._termination_counts[key]
        self.exclusive_keys.discard(key)

    def record_crash(self, keys: Sequence[FitKey], crash: Crash) -> dict[FitKey, str]:
        """Count the crash against these fits. Return the error message of each that has no retry left."""
        counts, limit = self._crash_counts, self._max_crashes
        if crash.kind == "terminated":
            counts, limit = self._termination_counts, MAX_TERMINATIONS
        counts.update(keys)
        if crash.kind == "killed":
            self.exclusive_keys.update(key for key in keys if counts[key] == limit - 1)
        summary = f"Its process died {limit} times in a row without progress: {crash.cause}"
        return {key: f"{crash.stack}\n{summary}".strip() for key in keys if counts[key] >= limit}
