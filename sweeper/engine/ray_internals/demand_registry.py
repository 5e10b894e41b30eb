"""Publishes each sweep's resource demand in Ray's experimental key-value store.

The public alternative, a detached actor, would need a process of its own and a restart after the loss of its node.
"""

import json
import time
import uuid

from ray.experimental import internal_kv

from ..resource_allocation import ResourceDemand

_NAMESPACE = b"sweeper"
_HEARTBEAT_TIMEOUT_SECONDS = 20.0


class DemandRegistry:
    """One sweep's entry in the store. An entry that stops changing belongs to a dead sweep, and is deleted."""

    def __init__(self) -> None:
        self._key = uuid.uuid4().hex.encode()
        self._heartbeats: dict[bytes, tuple[bytes, float]] = {}
        """Each other sweep's entry, and the local time of its last change. Clocks differ between nodes."""

    def exchange_demands(self, demand: ResourceDemand) -> list[ResourceDemand]:
        """Publish `demand`, and return the demands of the other sweeps."""
        now = time.monotonic()
        internal_kv._internal_kv_put(self._key, json.dumps([now, *demand]).encode(), namespace=_NAMESPACE)
        heartbeats = {}
        for key in set(internal_kv._internal_kv_list(b"", namespace=_NAMESPACE)) - {self._key}:
            entry, previous = internal_kv._internal_kv_get(key, namespace=_NAMESPACE), self._heartbeats.get(key)
            heartbeats[key] = previous if previous and previous[0] == entry else (entry, now)
            if now - heartbeats[key][1] > _HEARTBEAT_TIMEOUT_SECONDS:
                internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
        self._heartbeats = heartbeats
        return [ResourceDemand(*json.loads(entry)[1:]) for entry, _ in heartbeats.values() if entry]

    def unregister_sweep(self) -> None:
        """Delete this sweep's entry."""
        internal_kv._internal_kv_del(self._key, namespace=_NAMESPACE)
