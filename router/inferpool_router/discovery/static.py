"""Workers named by `--worker`. They may be any OpenAI-compatible server."""

from urllib.parse import urlsplit

import msgspec

from inferpool.capabilities import BUILT_IN, Offer, OfferedModel
from inferpool.errors import StartupError
from inferpool.names import DEFAULT_HOLD_SECONDS
from inferpool_router.discovery.base import Discovery, offer_in
from inferpool_router.fleet.fleet import Fleet
from inferpool_router.fleet.pool import Endpoint, Pool
from inferpool_router.settings import Settings
from inferpool_router.upstream.origin import Origin, Unreachable

# Long enough for a quick restart. Nothing promises that a static worker comes back at all.
_OUTAGE_SECONDS = 10


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class StaticDiscovery(Discovery):
    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        super().__init__(fleet)
        self._endpoints = [Endpoint(url, url) for url in map(base_url, settings.workers)]
        self._models = settings.worker_models
        self._capabilities = tuple(settings.worker_capabilities or sorted(BUILT_IN))
        if unrooted := [path for path in settings.extra_routes if not path.startswith("/")]:
            raise StartupError(f"--extra-route {unrooted[0]} must start with /")
        hold = settings.hold_seconds
        self.template = Pool(
            name="static",
            extra_routes=frozenset(settings.extra_routes),
            hold_seconds=DEFAULT_HOLD_SECONDS if hold is None else hold,
            outage_seconds=_OUTAGE_SECONDS if hold is None else hold,
        )

    async def run(self) -> None:
        self.fleet.update([], self._endpoints, static=self.template)

    def why_not_ready(self) -> str | None:
        if self.fleet.discovered and all(w.probed_at for w in self.fleet.workers.values()):
            return None
        return "not every worker has been asked for its models yet"

    async def inspect(self, origin: Origin) -> Offer:
        # A server that is loading or draining may well answer the other two.
        if (health := (await origin.get("/health"))[0]) >= 500:
            raise Unreachable(f"/health answered {health}")
        status, body = await origin.get("/v1/capabilities")
        try:
            return offer_in(status, body)
        except Unreachable:
            if status in (429, 502, 503, 504):
                raise
        names = self._models or await _listed_models(origin)
        return Offer(tuple(OfferedModel(name, self._capabilities) for name in names))


async def _listed_models(origin: Origin) -> list[str]:
    status, body = await origin.get("/v1/models")
    if status != 200:
        raise Unreachable(f"/v1/models answered {status}; name its models with --worker-model")
    try:
        return [model.id for model in msgspec.json.decode(body, type=_Models).data]
    except (ValueError, RecursionError) as error:
        raise Unreachable(f"/v1/models is not a list of models: {error}") from None


def base_url(text: str) -> str:
    """Also takes the form that SDKs are given, which ends in /v1."""
    url = text.strip().rstrip("/").removesuffix("/v1")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if "@" in url:
        raise StartupError("--worker must not hold a user or password; callers send their own key")
    if not valid or parts.query or not (url.isascii() and url.isprintable()) or " " in url:
        raise StartupError(f"--worker {text!r} is not a URL like http://127.0.0.1:8000")
    return url
