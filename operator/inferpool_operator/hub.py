"""Finds the commit of an hf:// model for an outside engine, which cannot report its own."""

import logging
import re
from urllib.parse import quote

import aiohttp
import msgspec

from inferpool.logs import fields
from inferpool.sources import HubSource, parse_source
from inferpool_operator.settings import Settings

log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=5)


class _ModelInfo(msgspec.Struct):
    sha: str


async def find_commit(session: aiohttp.ClientSession, model: str, settings: Settings) -> str | None:
    """Asks with no token, which only the workers are given. Gated models answer, private not."""
    source = parse_source(model)
    if not isinstance(source, HubSource):
        return None
    revision = source.revision or "main"
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    env = {entry["name"]: entry.get("value", "") for entry in settings.worker_env}
    if env.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
        return None
    hub = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{hub}/api/models/{source.repo}/revision/{quote(revision, safe='')}"
    try:
        async with session.get(url, timeout=_TIMEOUT, raise_for_status=True) as response:
            return msgspec.json.decode(await response.read(), type=_ModelInfo).sha
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        log.warning("cannot pin the model", extra=fields(model=model, error=str(error)))
        return None
