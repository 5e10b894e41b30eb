"""The Tune trainable, which runs one job after another on its worker."""

import os
from functools import partial
from typing import Any

import ray
from ray import tune

from .messages import Job
from .ray_internals.actors import get_status_path
from .ray_internals.report_requests import consume_report_request
from .worker import Worker
from .worker_process import DedicatedProcess
from .worker_status import StatusFile

_WORKER_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "PL_DISABLE_FORK": "1",  # as Tune would set it
}
_NO_GPU_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


class SingleUsePayload[T]:
    """A value that is never copied and can be read once. Tune copies and keeps every config and result."""

    def __init__(self, content: T) -> None:
        self._content = [content]

    def consume(self) -> T:
        """Return the content, and drop the reference to it."""
        return self._content.pop()

    def discard(self) -> None:
        """Drop the reference to the content."""
        self._content.clear()

    def __deepcopy__(self, _: object) -> SingleUsePayload[T]:
        return self

    def __repr__(self) -> str:
        return "payload"


class PackTrial(tune.Trainable):
    """Adapts a `Worker` to Tune. Each step returns one `JobReport`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        os.environ.update(_WORKER_ENVIRONMENT)
        super().__init__(*args, **kwargs)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """Return the resources that the trial reserves."""
        request = config.get("resource_request")
        return tune.PlacementGroupFactory([request.to_bundle() if request else {"CPU": 1}])

    def setup(self, config: dict[str, Any]) -> None:
        """Create the worker, and assign its first job."""
        context, request = ray.get(config["context"].consume()), config["resource_request"]
        if not request.gpus:
            os.environ.update(_NO_GPU_ENVIRONMENT)
        status_file = StatusFile(get_status_path(str(ray.get_runtime_context().get_actor_id())))
        self._worker = Worker(context, request, DedicatedProcess(status_file, context.trainer_type.runs_user_code))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Assign the next trial's job. Return True, which lets Tune reuse the actor."""
        self.assign_job(new_config["job"].consume())
        return True

    def assign_job(self, job: Job) -> None:
        """Replace the current job. The driver calls this between two steps."""
        self._worker.assign_job(job)

    def step(self) -> dict[str, Any]:
        """Run the job until its next report, and return that report."""
        report = self._worker.run_until_report(partial(consume_report_request, self.trial_id))
        if report.needs_restart:
            self._worker.close()  # the process is about to be killed, and runs no exit handlers
        return {"report": SingleUsePayload(report)}
