"""What the workers have found out about the model: its capabilities and its commit."""

from dataclasses import dataclass

from inferpool.pool import PoolSpec
from inferpool.sources import HubSource, parse_source
from inferpool_operator.planning.workers import Worker
from inferpool_operator.status_schema import PoolStatus


@dataclass(frozen=True)
class Findings:
    capabilities: list[str] | None
    # The spec digest that `capabilities` belong to.
    capabilities_of: str | None
    commit: str | None
    # Workers that started at the same moment as the first, and got another commit.
    dissenters: list[str]


def find(spec: PoolSpec, spec_digest: str, status: PoolStatus, workers: list[Worker]) -> Findings:
    witnesses = [w for w in workers if w.offer and w.ready and w.spec_digest == spec_digest]
    capabilities, capabilities_of = status.capabilities, status.capabilities_of
    if witnesses:
        capabilities = sorted(frozenset().union(*(worker.capabilities for worker in witnesses)))
        capabilities_of = spec_digest
    elif capabilities_of != spec_digest and not any(worker.ready for worker in workers):
        capabilities = capabilities_of = None  # nothing that offered them is left

    commit = status.revision if status.revision_of == spec.model else None
    if spec.engine != "onnx" or not isinstance(parse_source(spec.model), HubSource):
        return Findings(capabilities, capabilities_of, commit, [])
    served = {w.name: w.offer.revision for w in witnesses if w.offer and w.offer.revision}
    if served and commit not in served.values():
        commit = next(iter(served.values()))
    dissenters = [name for name, revision in served.items() if revision != commit]
    return Findings(capabilities, capabilities_of, commit, dissenters)
