"""What every kind of discovery does."""

from abc import ABC, abstractmethod

import msgspec

from inferpool.capabilities import Offer
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.upstream.origin import Origin, Unreachable

_decode_offer = msgspec.json.Decoder(Offer).decode


class Discovery(ABC):
    # Between two looks at a healthy worker.
    probe_seconds = 5.0

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    @abstractmethod
    async def run(self) -> None:
        """Tell the fleet of the pools and endpoints, and of each change."""

    @abstractmethod
    def why_not_ready(self) -> str | None: ...

    def age(self) -> float:
        """For how many seconds changes may have been missed."""
        return 0

    async def inspect(self, origin: Origin) -> Offer:
        return offer_in(*await origin.get("/v1/capabilities"))


def offer_in(status: int, body: bytes) -> Offer:
    if status != 200:
        raise Unreachable(f"/v1/capabilities answered {status}")
    try:
        return _decode_offer(body)
    except (ValueError, RecursionError) as error:
        raise Unreachable(f"/v1/capabilities is not an offer: {error}") from None
