"""How many packs fit on the nodes, and how sweeps share them."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sweeper.engine.messages import ResourceRequest
from sweeper.engine.resource_allocation import ResourceDemand, SlotAllocation, check_resources_available, count_slots
from sweeper.errors import InputError
from sweeper.spec.settings import ResourceSettings

CPU_REQUEST, GPU_REQUEST = ResourceRequest(1), ResourceRequest(0, 1)
NODES = [(0, 0), (4, 0), (8, 2)]


@pytest.mark.parametrize(
    ("resources", "allow_mixed_devices", "expected"),
    [
        ({}, True, {GPU_REQUEST: 2, CPU_REQUEST: 10}),
        ({}, False, {GPU_REQUEST: 2}),
        ({"gpus": 0}, True, {CPU_REQUEST: 12}),
        ({"gpus": 1}, True, {GPU_REQUEST: 2}),
        ({"gpus": 0.25}, True, {ResourceRequest(0, 0.25): 8}),
        ({"gpus": 0.4}, True, {ResourceRequest(0, 0.4): 4}),
        ({"gpus": 0.1, "cpus": 2}, True, {ResourceRequest(2, 0.1): 4}),
        ({"gpus": 0, "cpus": 3}, True, {ResourceRequest(3): 3}),
    ],
)
def test_count_slots_lists_gpus_first_and_keeps_packs_on_one_device(resources, allow_mixed_devices, expected):
    assert list(
        count_slots(NODES, ResourceSettings(**resources), allow_mixed_devices).counts_by_request.items()
    ) == list(expected.items())


@pytest.mark.parametrize(
    ("nodes", "resources", "cause"),
    [([(4, 0)], {"gpus": 0.5}, "there is no GPU"), (NODES, {"cpus": 9}, "no node has more than 8 cores")],
)
def test_check_resources_rejects_request_that_no_node_satisfies(nodes, resources, cause):
    with pytest.raises(InputError, match=cause):
        check_resources_available(nodes, ResourceSettings(**resources))


def test_check_resources_accepts_cluster_without_workers():
    check_resources_available([(0, 0)], ResourceSettings(gpus=1))
    assert count_slots([(0, 0)], ResourceSettings(gpus=1), True).total_count == 0


def test_fair_share_is_reduced_only_by_actual_demand():
    slots = SlotAllocation({CPU_REQUEST: 8})
    assert slots.compute_fair_share([slots.compute_demand(100)]).total_count == 4
    assert slots.compute_fair_share([slots.compute_demand(1)]).total_count == 7
    assert slots.compute_fair_share([slots.compute_demand(2), slots.compute_demand(100)]).total_count == 3


def test_gpu_demand_does_not_reduce_cpu_share():
    assert SlotAllocation({CPU_REQUEST: 8}).compute_fair_share(
        [SlotAllocation({GPU_REQUEST: 2}).compute_demand(100)]
    ) == SlotAllocation({CPU_REQUEST: 8})
    assert SlotAllocation({GPU_REQUEST: 2, CPU_REQUEST: 8}).compute_demand(4) == ResourceDemand(
        cpu_fraction=0.25, gpu_fraction=1
    )


def test_fair_share_reserves_capacity_for_smaller_packs_of_other_sweeps():
    assert (
        SlotAllocation({ResourceRequest(4): 2})
        .compute_fair_share([SlotAllocation({CPU_REQUEST: 8}).compute_demand(1)])
        .total_count
        == 1
    )


@example(8, [1, 2, 3, 3])
@example(4, [1, 1, 2])
@given(st.integers(1, 12), st.lists(st.integers(1, 14), min_size=1, max_size=6))
def test_fair_shares_fill_all_slots_and_starve_no_sweep(slot_count, pack_counts):
    slots = SlotAllocation({CPU_REQUEST: slot_count})
    demands = [slots.compute_demand(count) for count in pack_counts]
    shares = [
        slots.compute_fair_share(demands[:index] + demands[index + 1 :], demand) for index, demand in enumerate(demands)
    ]
    used_counts = [min(share.total_count, count) for share, count in zip(shares, pack_counts, strict=True)]
    assert min(used_counts) >= 1
    assert sum(used_counts) >= min(slot_count, sum(pack_counts))
    assert sum(used_counts) > slot_count or not any(share.is_oversubscribed for share in shares)
    for count in used_counts:
        assert sum(used_counts) - count < slot_count or any(share.is_oversubscribed for share in shares)
