"""How many slots a sweep requests from the autoscaler, and of which kind. Ray's calls are recorded, not made."""

from types import SimpleNamespace

import pytest

from sweeper.engine import autoscaling
from sweeper.engine.messages import ResourceRequest
from sweeper.engine.resource_allocation import SlotAllocation
from sweeper.spec.settings import ResourceSettings

CPU_REQUEST, GPU_REQUEST = ResourceRequest(1), ResourceRequest(0, 1)


@pytest.fixture
def cluster(monkeypatch):
    """The pending placement groups and the clock."""
    cluster = SimpleNamespace(groups=[], seconds=0.0)

    def create_group(bundles, bundle_label_selector):
        cluster.groups.append(SimpleNamespace(bundle=bundles[0], selector=bundle_label_selector[0]))
        return cluster.groups[-1]

    monkeypatch.setattr(autoscaling, "placement_group", create_group)
    monkeypatch.setattr(autoscaling, "remove_placement_group", cluster.groups.remove)
    monkeypatch.setattr(autoscaling, "time", SimpleNamespace(monotonic=lambda: cluster.seconds))
    return cluster


@pytest.mark.parametrize(
    ("slot_count", "pack_count", "expected_counts"),
    [(0, 0, [0, 0]), (0, 500, [1, 1]), (4, 4, [0, 0]), (4, 5, [0, 1]), (4, 500, [0, 4]), (100, 500, [0, 64])],
)
def test_first_slot_is_requested_at_once_and_further_ones_after_delay(cluster, slot_count, pack_count, expected_counts):
    requester = autoscaling.ScaleUpRequester(ResourceSettings())
    slots = SlotAllocation({CPU_REQUEST: slot_count} if slot_count else {})
    for seconds, expected_count in zip((0, 11), expected_counts, strict=True):
        cluster.seconds = seconds
        requester.update_requests(["head"], slots, pack_count)
        assert len(cluster.groups) == expected_count
    requester.update_requests(["head"], slots, slot_count)
    assert cluster.groups == []


def test_requests_are_replaced_to_exclude_node_that_has_joined(cluster):
    requester = autoscaling.ScaleUpRequester(ResourceSettings(gpus=0.5))
    for node_ids in (["a"], ["a", "b"]):
        requester.update_requests(node_ids, SlotAllocation({}), 1)
        (group,) = cluster.groups
        assert group.bundle == {"GPU": 0.5}
        assert sorted(group.selector["ray.io/node-id"].removeprefix("!in(").removesuffix(")").split(",")) == node_ids


@pytest.mark.parametrize(
    ("resources", "slot_kinds", "expected"),
    [
        ({}, [], CPU_REQUEST),
        ({}, [GPU_REQUEST, CPU_REQUEST], CPU_REQUEST),
        ({}, [GPU_REQUEST], GPU_REQUEST),
        ({"gpus": 1}, [], GPU_REQUEST),
        ({"gpus": 0, "cpus": 4}, [], ResourceRequest(4)),
    ],
)
def test_gpu_is_requested_only_if_sweep_runs_only_on_gpus(resources, slot_kinds, expected):
    slots = SlotAllocation(dict.fromkeys(slot_kinds, 1))
    assert autoscaling.select_request(ResourceSettings(**resources), slots) == expected
