"""From EndpointSlices to the endpoints that may get new work."""

from collections.abc import Iterable
from dataclasses import dataclass

from inferpool.names import POOL_LABEL
from inferpool_router.discovery.watch import Resource
from inferpool_router.fleet.pool import Endpoint


@dataclass(frozen=True, slots=True)
class Entry:
    endpoint: Endpoint
    serving: bool
    terminating: bool


def read_slice(resource: Resource) -> list[Entry]:
    pool = resource["metadata"]["namespace"], resource["metadata"]["labels"][POOL_LABEL]
    ports = {port.get("name"): port.get("port") for port in resource.get("ports") or ()}
    port = ports.get("http")
    entries = []
    for item in resource.get("endpoints") or ():
        address = next(iter(item.get("addresses") or ()), "")
        host = f"[{address}]" if ":" in address else address
        pod, conditions = item.get("targetRef") or {}, item.get("conditions") or {}
        name = pod.get("name") or f"{host}:{port}"
        endpoint = Endpoint(name, f"http://{host}:{port}", pool, pod.get("uid", ""))
        # A condition that is absent means ready, and `serving` is newer than `ready`.
        serving = conditions.get("serving", conditions.get("ready")) is not False
        usable = serving and bool(address and port)
        entries.append(Entry(endpoint, usable, bool(conditions.get("terminating"))))
    return entries


def join_slices(slices: Iterable[list[Entry]]) -> list[Endpoint]:
    """A pod is in two slices on a dual-stack cluster, and while it moves between slices."""
    chosen: dict[object, Endpoint] = {}
    leaving = set()
    # Sorted, so that every router takes the same address, and IPv4 before IPv6.
    for entry in sorted((e for each in slices for e in each), key=lambda e: e.endpoint.url):
        pod = entry.endpoint.pool, entry.endpoint.name, entry.endpoint.uid
        if entry.terminating:
            leaving.add(pod)
        elif entry.serving:
            chosen.setdefault(pod, entry.endpoint)
    return [endpoint for pod, endpoint in chosen.items() if pod not in leaving]
