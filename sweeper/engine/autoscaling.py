"""Requests nodes from Ray's autoscaler, through placement groups that only a new node can satisfy.

They hold no job and no existing slot, and Ray removes them when their driver dies. `request_resources` would outlive
the driver, has one value for the whole cluster, and adds no node if the request exceeds the cluster's maximum.
"""

import logging
import os
import time
from collections.abc import Collection

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ..errors import InputError
from ..spec.settings import ResourceSettings
from .messages import ResourceRequest
from .nodes import list_live_nodes
from .ray_internals.autoscaler_state import is_autoscaling_cluster, is_reported_infeasible
from .resource_allocation import (
    SlotAllocation,
    build_requests,
    check_resources_available,
    format_resources,
    has_slot,
)

GPU_GROUP_LABEL = "sweeper/gpu-group"
"""A worker group with this label set to "true" is not scaled up for packs that request no GPU."""
MIN_DIVISIBLE_PACK_SECONDS = 120.0
"""A running pack with less remaining time would end before a new node could take a part of it."""
_BACKLOG_DELAY_SECONDS = 10.0
"""How long a sweep that has slots must lack more before it requests them."""
_MAX_REQUESTED_SLOTS = 64
_NODE_ID_LABEL = "ray.io/node-id"


class ScaleUpRequester:
    """Keeps one placement group pending for each slot that a sweep requests."""

    def __init__(self, resources: ResourceSettings) -> None:
        self._resources = resources
        self._groups: list[PlacementGroup] = []
        self._group_options: tuple[ResourceRequest, frozenset[str]] | None = None
        self._backlog_start_time: float | None = None

    def update_requests(self, node_ids: Collection[str], slots: SlotAllocation, pack_count: int) -> None:
        """Request the slots that `pack_count` runnable packs need beyond `slots`, which are those on `node_ids`."""
        options = (select_request(self._resources, slots), frozenset(node_ids))
        slot_count = self._count_requested_slots(slots.total_count, pack_count)
        # After a change of the nodes, the groups may occupy a new one.
        kept_count = slot_count if options == self._group_options else 0
        while len(self._groups) > kept_count:
            remove_placement_group(self._groups.pop())
        self._group_options = options
        self._groups += [_create_placement_group(*options) for _ in range(slot_count - len(self._groups))]

    def _count_requested_slots(self, slot_count: int, pack_count: int) -> int:
        """At most double the slots, since the time that the queued packs need is unknown."""
        now = time.monotonic()
        if pack_count <= slot_count:
            self._backlog_start_time = None
            return 0
        if self._backlog_start_time is None:
            self._backlog_start_time = now
        if not slot_count:
            return 1
        if now - self._backlog_start_time < _BACKLOG_DELAY_SECONDS:
            return 0
        return min(pack_count - slot_count, slot_count, _MAX_REQUESTED_SLOTS)


def select_request(resources: ResourceSettings, slots: SlotAllocation) -> ResourceRequest:
    """Return the kind of slot to add: a GPU only if `resources` needs one, or the sweep has only GPU slots."""
    gpu_request, cpu_request = build_requests(resources)
    return gpu_request if resources.gpus or list(slots.counts_by_request) == [gpu_request] else cpu_request


def check_cluster_can_provide(resources: ResourceSettings) -> None:
    """Raise InputError if no node can run a pack, and the autoscaler can add none. Call it in a job on the head."""
    address = os.environ.get("RAY_ADDRESS", "auto")
    with ray.init(address=address, logging_level=logging.WARNING, log_to_driver=False):
        if not is_autoscaling_cluster():
            check_resources_available(list(list_live_nodes().values()), resources)
            return
        group = _create_placement_group(select_request(resources, SlotAllocation({})), ())
        # The autoscaler also reports a group as infeasible if its nodes are busy and at their maximum count.
        if is_reported_infeasible(group) and not has_slot(list(list_live_nodes().values()), resources):
            raise InputError(
                f"resources requests {format_resources(resources)} per pack, but no node has that, "
                "and the cluster's autoscaler cannot add one that does"
            )


def _create_placement_group(request: ResourceRequest, excluded_node_ids: Collection[str]) -> PlacementGroup:
    selector = {} if request.gpus else {GPU_GROUP_LABEL: "!true"}
    if excluded_node_ids:
        selector[_NODE_ID_LABEL] = f"!in({','.join(excluded_node_ids)})"
    return placement_group([request.to_bundle()], bundle_label_selector=[selector])
