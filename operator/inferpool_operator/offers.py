"""Asks workers what they offer and how busy they are."""

import asyncio
import logging
import time
from dataclasses import replace

import aiohttp
import msgspec
from yarl import URL

from inferpool.capabilities import Offer
from inferpool.logs import fields
from inferpool.names import WORKER_PORT
from inferpool_operator.planning.workers import Worker

log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=2)


class Offers:
    """The last answers of one pool's workers."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._answers: dict[str, tuple[float, Offer]] = {}

    async def added_to(self, workers: list[Worker], max_age: float) -> list[Worker]:
        """A worker that has not started, or does not answer, stays without an offer."""
        oldest = time.monotonic() - max_age
        running = {w.incarnation: w for w in workers if w.started and not w.stopping}
        self._answers = {
            key: answer
            for key, answer in self._answers.items()
            if key in running and answer[0] >= oldest
        }
        await asyncio.gather(*(self._ask(running[key]) for key in running - self._answers.keys()))
        offers = {key: offer for key, (_, offer) in self._answers.items()}
        return [replace(worker, offer=offers.get(worker.incarnation)) for worker in workers]

    async def _ask(self, worker: Worker) -> None:
        if not worker.address:
            return
        url = URL.build(scheme="http", host=worker.address, port=WORKER_PORT) / "v1/capabilities"
        try:
            async with self._session.get(
                url, timeout=_TIMEOUT, raise_for_status=True, allow_redirects=False
            ) as response:
                offer = msgspec.json.decode(await response.read(), type=Offer)
        except (aiohttp.ClientError, TimeoutError, ValueError, RecursionError) as error:
            log.debug("no offer", extra=fields(worker=worker.name, error=repr(error)))
        else:
            self._answers[worker.incarnation] = time.monotonic(), offer
