"""Lists Ray's nodes, and runs a task on a chosen one."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .resource_allocation import NodeResources


def list_live_nodes() -> dict[str, NodeResources]:
    """Return the declared resources of the live nodes, by node id."""
    return {
        node["NodeID"]: (node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    }


def run_on_node(node_id: str, function: Callable[[], Any], **options: Any) -> ray.ObjectRef:
    """Start `function` on the node, even if all its CPUs are reserved. The result is an error if the node is lost."""
    options.update(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False))
    return ray.remote(**options)(function).remote()
