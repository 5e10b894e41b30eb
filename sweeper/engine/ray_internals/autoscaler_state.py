"""Reads the state of Ray's autoscaler v2. Ray has no public call for it, and does not publish the node types."""

import time

from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup, placement_group_table

_VERDICT_TIMEOUT_SECONDS = 30.0
"""By default, the autoscaler runs every 5 seconds."""
_POLL_INTERVAL_SECONDS = 0.25


def is_autoscaling_cluster() -> bool:
    """Return whether a node provider, such as KubeRay, manages the nodes. Only those have an instance id."""
    return any(node.instance_id for node in _read_status().cluster_resource_state.node_states)


def is_reported_infeasible(group: PlacementGroup) -> bool:
    """Wait until the autoscaler has seen `group`, and return whether it can add no node for it.

    Return False if that is unknown: after a timeout, or while a node is starting, which may be the last one allowed.
    """
    deadline, first_version = time.monotonic() + _VERDICT_TIMEOUT_SECONDS, None
    while time.monotonic() < deadline and placement_group_table(group)["state"] != "CREATED":
        time.sleep(_POLL_INTERVAL_SECONDS)
        status = _read_status()
        resource_state, state = status.cluster_resource_state, status.autoscaling_state
        if first_version is None:
            if any(group.id.hex() in request.details for request in resource_state.pending_gang_resource_requests):
                first_version = resource_state.cluster_resource_state_version
        elif state.last_seen_cluster_resource_state_version > first_version:
            is_listed = any(group.id.hex() in request.details for request in state.infeasible_gang_resource_requests)
            return is_listed and not (state.pending_instances or state.pending_instance_requests)
    return False


def _read_status() -> GetClusterStatusReply:
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=_VERDICT_TIMEOUT_SECONDS)
    return GetClusterStatusReply.FromString(reply)
