"""Partitions tasks into packs, at least one per idle worker, and a pack into stacks of networks with equal shape.

Under torch, a pack is one stack, large enough for throughput and small enough for the device.
"""

import json
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from trainers.interface import count_optimizer_moments

from ..spec.candidates import has_epoch_dependent_schedule
from ..spec.parameters import PARAMETERS
from ..spec.trainer_type import TrainerType
from ..store.records import SweepMetadata
from .planner import TrainingTask
from .training_cost import estimate_member_cost

_MIXED_SHAPE_KEY = "mixed"
_MAX_MIXED_MEMBERS, _MAX_MIXED_PACK_SECONDS = 1024, 6.0
_MAX_STACK_MEMBERS, _MAX_STACK_ELEMENTS = 64, 600_000
"""A stack's weights and optimizer moments make up its checkpoint."""
_MAX_GPU_WEIGHTS, _MAX_GPU_MEMBERS = 2**28, 2048
"""Upper bounds, used until a worker has measured its GPU's memory."""
_MAX_USER_LOOPS = 128
_TARGET_USER_LOOP_PACK_SECONDS = 1.0
_MIN_SEPARATE_MEMBERS = 12
"""The member count from which a separate stack for a slow code path is faster than a mixed one."""

_SHAPE_PARAMETERS = [name for name, parameter in PARAMETERS.items() if parameter.affects_pack_shape]
_NETWORK_PARAMETERS = [name for name, parameter in PARAMETERS.items() if not parameter.is_scoring_only]


class PackScale(NamedTuple):
    """Lengthens packs by up to `max_factor`, as far as the queue still has one for each of `slot_count` workers."""

    max_factor: float
    slot_count: int

    def scale_limit(self, limit: float, queued_total: float) -> float:
        """Return the scaled `limit` of a pack, which has the unit of `queued_total`."""
        return min(limit * self.max_factor, max(limit, queued_total / self.slot_count))


_UNSCALED = PackScale(1, 1)


@dataclass
class TaskGroup:
    """Tasks that share their networks, such as nested bags, and so are always in the same pack."""

    tasks: list[TrainingTask] = field(default_factory=list)
    stack_index: int = 0
    """Equal for the groups of a pack that train together."""

    def count_members(self, trainer_type: TrainerType) -> int:
        """Return the number of networks: those of the largest bag, plus one if a task has `bags: 1`."""
        bag_sizes = [task.params["bags"] for task in self.tasks] if trainer_type.uses_builtin_loop else [1]
        return (1 in bag_sizes) + (max(bag_sizes) if max(bag_sizes) > 1 else 0)


@dataclass
class Pack:
    """The task groups that one worker trains in one job."""

    shape_key: str
    task_groups: list[TaskGroup] = field(default_factory=list)
    member_count: int = 0

    @property
    def tasks(self) -> list[TrainingTask]:
        """The tasks of all groups."""
        return [task for task_group in self.task_groups for task in task_group.tasks]


@dataclass
class _Bucket:
    """Queued task groups that may be in the same stack."""

    shape_key: str
    mixing_key: tuple
    """Equal for the buckets that may be in the same pack."""
    task_groups: deque[TaskGroup]
    member_count: int
    weight_count: int
    moment_count: int
    member_seconds: float

    @property
    def seconds(self) -> float:
        return self.member_seconds * self.member_count

    @property
    def element_count(self) -> int:
        return self.weight_count * (1 + self.moment_count)


class Packer:
    """Queues the runnable tasks in buckets of compatible ones, and builds packs from them."""

    def __init__(self, metadata: SweepMetadata) -> None:
        self._metadata = metadata
        self._buckets: list[_Bucket] = []
        self._group_count = 0
        self.member_limits: dict[tuple[str, bool], int] = {}
        """The member limits observed on workers, by (shape key, whether on a GPU)."""
        self.seconds_per_loop: float | None = None

    def __len__(self) -> int:
        return self._group_count

    def set_tasks(self, tasks: Iterable[TrainingTask], isolated_keys: Iterable[object] = ()) -> None:
        """Replace the queued tasks. Each fit in `isolated_keys` gets a separate pack."""
        trainer_type, isolated_keys = self._metadata.trainer_type, set(isolated_keys)
        partitions: dict[tuple, dict[tuple, dict[object, TaskGroup]]] = {}
        for task in tasks:
            shape_key, code_path, network_key = self._compute_grouping_keys(task)
            mixing_key = (task.key.replicate, task.key in isolated_keys and task.key)
            epoch = task.epoch if trainer_type.uses_builtin_loop else 0
            groups_by_network = partitions.setdefault((shape_key, mixing_key, epoch), {}).setdefault(code_path, {})
            groups_by_network.setdefault(network_key, TaskGroup()).tasks.append(task)
        self._buckets = []
        for (shape_key, mixing_key, _), groups_by_code_path in partitions.items():
            self._buckets += [
                self._create_bucket(shape_key, mixing_key, task_groups)
                for task_groups in _merge_small_partitions(groups_by_code_path, trainer_type)
            ]
        self._group_count = sum(len(bucket.task_groups) for bucket in self._buckets)

    def pop_pack(self, idle_worker_count: int, on_gpu: bool = False, scale: PackScale = _UNSCALED) -> Pack | None:
        """Remove and return a pack that starts with the most expensive bucket, sized to occupy all idle workers."""
        if not self._buckets:
            return None
        total_seconds = sum(bucket.seconds for bucket in self._buckets)
        if self._metadata.trainer_type.uses_builtin_network and not on_gpu:
            max_seconds = scale.scale_limit(_MAX_MIXED_PACK_SECONDS, total_seconds)
            pack = self._pop_mixed_pack(total_seconds / idle_worker_count, max_seconds)
        else:
            bucket = max(self._buckets, key=lambda bucket: bucket.seconds)
            min_pack_count = math.ceil(bucket.member_count / self._get_member_limit(bucket, on_gpu, scale))
            pack_count = max(min_pack_count, round(bucket.seconds / total_seconds * idle_worker_count))
            pack = Pack(bucket.shape_key)
            self._move_stack(bucket, pack, math.ceil(bucket.member_count / pack_count))
        self._buckets = [bucket for bucket in self._buckets if bucket.task_groups]
        self._group_count -= len(pack.task_groups)
        return pack

    def _pop_mixed_pack(self, seconds_per_worker: float, max_seconds: float) -> Pack:
        """Return a pack for the CPU kernel. Its speed does not depend on stacking, so that any shapes can be mixed."""
        pack_count = math.ceil(seconds_per_worker / max_seconds)
        pack, free_seconds = Pack(_MIXED_SHAPE_KEY), seconds_per_worker / pack_count
        # Only the running stack is checkpointed, so stacks shrink by the factor by which the pack has grown.
        max_stack_seconds = _MAX_MIXED_PACK_SECONDS**2 / max_seconds
        member_limit = self.member_limits.get((_MIXED_SHAPE_KEY, False), _MAX_MIXED_MEMBERS)
        buckets = sorted(self._buckets, key=lambda bucket: bucket.member_seconds, reverse=True)
        for bucket in (bucket for bucket in buckets if bucket.mixing_key == buckets[0].mixing_key):
            stack_limit = min(_MAX_STACK_ELEMENTS // bucket.element_count, _MAX_STACK_MEMBERS)
            stack_limit = min(stack_limit, math.ceil(max_stack_seconds / bucket.member_seconds))
            while bucket.task_groups:
                limit = min(round(free_seconds / bucket.member_seconds), member_limit - pack.member_count)
                if pack.task_groups and limit < bucket.task_groups[0].count_members(self._metadata.trainer_type):
                    break
                free_seconds -= self._move_stack(bucket, pack, min(limit, stack_limit)) * bucket.member_seconds
        return pack

    def _move_stack(self, bucket: _Bucket, pack: Pack, member_limit: int) -> int:
        """Move task groups up to `member_limit` members, but at least one, and return their number of members."""
        stack_index, member_count = len(pack.task_groups), 0
        while bucket.task_groups:
            group_size = bucket.task_groups[0].count_members(self._metadata.trainer_type)
            if member_count and member_count + group_size > member_limit:
                break
            pack.task_groups.append(bucket.task_groups.popleft())
            pack.task_groups[-1].stack_index = stack_index
            member_count += group_size
        pack.member_count += member_count
        bucket.member_count -= member_count
        return member_count

    def _compute_grouping_keys(self, task: TrainingTask) -> tuple[str, tuple, object]:
        """Return the shape key, the code path and the network key.

        Members of a stack must have the same shape key. A feature in the code path slows the entire stack if one member
        uses it. Tasks with the same network key train the same networks.
        """
        if not self._metadata.trainer_type.uses_builtin_loop:
            return "", (), task.key
        params, arguments = self._metadata.split_params(task.params)
        shape_key = json.dumps([[params.get(name) for name in _SHAPE_PARAMETERS], arguments], sort_keys=True)
        has_input_dropout = params.get("input_keep_prob", 1) < 1
        code_path = (
            has_input_dropout and params["input_keep_prob"],
            bool(params["l1"]),
            bool(params["max_norm"]),
            bool(params["momentum"]),
        )
        network_key = tuple(params.get(name) for name in _NETWORK_PARAMETERS if name not in _SHAPE_PARAMETERS)
        return shape_key, code_path, (network_key, has_epoch_dependent_schedule(params) and params["epochs"])

    def _create_bucket(self, shape_key: str, mixing_key: tuple, task_groups: list[TaskGroup]) -> _Bucket:
        metadata, tasks = self._metadata, [task_group.tasks[0] for task_group in task_groups]
        moment_count = 0
        if metadata.trainer_type.uses_builtin_network:
            moment_count = count_optimizer_moments([task.params for task in tasks])
        weight_count, seconds = estimate_member_cost(metadata, metadata.split_params(tasks[0].params)[0], moment_count)
        if metadata.trainer_type.uses_builtin_loop:
            epoch_counts = (max(task.target_epoch - task.epoch for task in group.tasks) for group in task_groups)
            seconds *= max(1, sum(epoch_counts) / len(task_groups))
        member_count = sum(task_group.count_members(metadata.trainer_type) for task_group in task_groups)
        return _Bucket(shape_key, mixing_key, deque(task_groups), member_count, weight_count, moment_count, seconds)

    def _get_member_limit(self, bucket: _Bucket, on_gpu: bool, scale: PackScale) -> int:
        if not self._metadata.trainer_type.uses_builtin_loop:
            loop_count = _TARGET_USER_LOOP_PACK_SECONDS / max(self.seconds_per_loop or math.inf, 1e-4)
            limit = min(int(scale.scale_limit(loop_count, bucket.member_count)), _MAX_USER_LOOPS)
        elif on_gpu:
            limit = min(_MAX_GPU_WEIGHTS // bucket.weight_count, _MAX_GPU_MEMBERS)
        else:
            limit = _MAX_STACK_MEMBERS
        return max(1, min(limit, self.member_limits.get((bucket.shape_key, on_gpu), limit)))


def _merge_small_partitions(
    groups_by_code_path: dict[tuple, dict[object, TaskGroup]], trainer_type: TrainerType
) -> list[list[TaskGroup]]:
    """Return one partition per code path that has enough members, and one for all other code paths."""
    partitions: list[list[TaskGroup]] = []
    merged_groups: list[TaskGroup] = []
    for _, task_groups in sorted(groups_by_code_path.items()):
        if sum(task_group.count_members(trainer_type) for task_group in task_groups.values()) >= _MIN_SEPARATE_MEMBERS:
            partitions.append(list(task_groups.values()))
        else:
            merged_groups += task_groups.values()
    return [*partitions, merged_groups] if merged_groups else partitions
