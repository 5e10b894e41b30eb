"""Computes how many packs the cluster can run concurrently, and this sweep's fair share of those slots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InputError
from ..spec.settings import ResourceSettings
from .messages import ResourceRequest

NodeResources = tuple[float, float]
"""A node's CPU count and GPU count."""


class ResourceDemand(NamedTuple):
    """The fractions of the cluster's CPU slots and GPU slots, from 0 to 1, that a sweep can fill."""

    cpu_fraction: float
    gpu_fraction: float


_FULL_DEMAND = ResourceDemand(1, 1)


@dataclass(frozen=True)
class SlotAllocation:
    """A set of slots, each of which runs one pack."""

    counts_by_request: dict[ResourceRequest, int]
    """The number of slots for each request. Requests with a GPU come first."""
    is_contended: bool = False
    """Whether other sweeps have demand for the same kind of slot."""
    is_oversubscribed: bool = False
    """Whether the shares, rounded up to whole slots, leave no slot for some sweep, so that time slices apply."""

    @property
    def total_count(self) -> int:
        """The number of slots of all kinds."""
        return sum(self.counts_by_request.values())

    def compute_demand(self, pack_count: int) -> ResourceDemand:
        """Return the demand of a sweep with `pack_count` runnable packs, which fill GPU slots first."""
        fractions = [0.0, 0.0]
        for request, slot_count in self.counts_by_request.items():
            fractions[bool(request.gpus)] = min(1, pack_count / slot_count)
            pack_count = max(0, pack_count - slot_count)
        return ResourceDemand(*fractions)

    def compute_fair_share(
        self, other_demands: Sequence[ResourceDemand], own_demand: ResourceDemand = _FULL_DEMAND
    ) -> SlotAllocation:
        """Return this sweep's max-min fair share: sweeps get equal shares, and unused ones are redistributed."""
        shares, is_contended, is_oversubscribed = {}, False, False
        for request, slot_count in self.counts_by_request.items():
            fractions = (demand[bool(request.gpus)] for demand in other_demands)
            demanded_counts = sorted(math.ceil(fraction * slot_count - 1e-9) for fraction in fractions if fraction)
            is_contended, free_count = is_contended or bool(demanded_counts), slot_count
            smallest_demand = min(demanded_counts, default=slot_count)
            while demanded_counts and demanded_counts[0] < free_count / (len(demanded_counts) + 1):
                free_count -= demanded_counts.pop(0)
            shares[request] = math.ceil(free_count / (len(demanded_counts) + 1))
            # The sweep with the fewest slots gets none if the rounded shares of the others fill them all.
            smallest_share = min(shares[request], smallest_demand)
            if math.ceil(own_demand[bool(request.gpus)] * slot_count - 1e-9) >= shares[request]:
                is_oversubscribed |= shares[request] * (len(demanded_counts) + 1) - smallest_share >= free_count
        return SlotAllocation(shares, is_contended, is_oversubscribed)


def build_requests(resources: ResourceSettings) -> tuple[ResourceRequest, ResourceRequest]:
    """Return the request of a pack on a GPU, and that of a pack on CPUs."""
    return ResourceRequest(resources.cpus or 0, resources.gpus or 1), ResourceRequest(resources.cpus or 1)


def count_slots(
    nodes: Sequence[NodeResources], resources: ResourceSettings, allow_mixed_devices: bool
) -> SlotAllocation:
    """Return all slots of `nodes`. With `allow_mixed_devices` and resources.gpus unset, there are both kinds."""
    gpu_request, cpu_request = build_requests(resources)
    slot_counts = dict.fromkeys((gpu_request, cpu_request), 0)
    for cpu_count, gpu_count in nodes:
        gpu_slot_count = 0 if resources.gpus == 0 else int(gpu_count) * _floor_divide(1, gpu_request.gpus)
        if gpu_request.cpus:
            gpu_slot_count = min(gpu_slot_count, _floor_divide(cpu_count, gpu_request.cpus))
        slot_counts[gpu_request] += gpu_slot_count
        free_cpu_count = max(0, cpu_count - gpu_slot_count * (gpu_request.cpus or 1))
        slot_counts[cpu_request] += _floor_divide(free_cpu_count, cpu_request.cpus)
    if resources.gpus or (slot_counts[gpu_request] and not allow_mixed_devices):
        del slot_counts[cpu_request]
    return SlotAllocation({request: slot_count for request, slot_count in slot_counts.items() if slot_count})


def has_slot(nodes: Sequence[NodeResources], resources: ResourceSettings) -> bool:
    """Return whether any of `nodes` can run a pack."""
    return bool(count_slots(nodes, resources, allow_mixed_devices=True).total_count)


def format_resources(resources: ResourceSettings) -> str:
    """Return what a pack requests, as in the sweep file."""
    return " and ".join(f"{name}: {value:g}" for name, value in resources if value) or "cpus: 1"


def check_resources_available(nodes: Sequence[NodeResources], resources: ResourceSettings) -> None:
    """Raise InputError if no node can run a pack. A cluster without workers passes, since they may yet join."""
    if has_slot(nodes, resources) or not any(map(any, nodes)):
        return
    cpu_count, gpu_count = (max(node[index] for node in nodes) for index in (0, 1))
    limit_text = (
        "there is no GPU"
        if resources.gpus and not gpu_count
        else f"no node has more than {cpu_count:g} cores and {gpu_count:g} GPUs"
    )
    raise InputError(f"resources requests {format_resources(resources)} per pack, but {limit_text}")


def _floor_divide(capacity: float, size: float) -> int:
    return int(capacity / size + 1e-9)
