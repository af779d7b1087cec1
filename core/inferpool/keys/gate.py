"""The check that routers and workers make of every request's key."""

import asyncio
import logging
from pathlib import Path

from inferpool.errors import ApiError, StartupError
from inferpool.keys.key_file import BadKeyFile, decode, digest
from inferpool.keys.tenant import Tenant
from inferpool.logs import fields

log = logging.getLogger(__name__)

RELOAD_SECONDS = 1.0


class Gate:
    def __init__(self, file: Path) -> None:
        self._file = file
        # A tenant outlasts each reload, and with it what it has used.
        self.tenants: dict[str, Tenant] = {}
        self._by_digest: dict[str, Tenant] = {}
        self._loaded: bytes | None = None
        self._problem = ""
        try:
            self._load(file.read_bytes())
        except (OSError, BadKeyFile) as error:
            raise StartupError(self._described(error)) from None

    @property
    def is_shut(self) -> bool:
        return bool(self._problem)

    def tenant(self, authorization: bytes, api_key: bytes) -> Tenant:
        """Takes the values of `Authorization` and `x-api-key`."""
        if self._problem:
            message = "the server cannot read its API keys; its log says why"
            raise ApiError(503, message, code="keys_unavailable", retry_after=5)
        bearer = authorization[7:] if authorization[:7].lower() == b"bearer " else b""
        for given in (bearer, api_key):
            if (key := given.strip()) and (tenant := self._by_digest.get(digest(key))):
                return tenant
        if bearer or api_key:
            message = "the API key is unknown, was revoked, or is too new to have arrived here"
        else:
            message = "an API key is needed, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
        raise ApiError(401, message, code="invalid_api_key")

    async def follow(self) -> None:
        """Keeps up with the file. While it cannot be read, no key is good."""
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            try:
                if (data := self._file.read_bytes()) != self._loaded:
                    self._load(data)
                    log.info("read the API keys", extra=fields(keys=len(self._by_digest)))
            except (OSError, BadKeyFile) as error:
                if (problem := self._described(error)) != self._problem:
                    log.warning("refusing every request", extra=fields(cause=problem))
                self._loaded, self._problem = None, problem

    def _load(self, data: bytes) -> None:
        entries = decode(data).tenants
        self.tenants = {name: self.tenants.get(name) or Tenant(name) for name in entries}
        self._by_digest = {}
        for name, entry in entries.items():
            self.tenants[name].limits = entry
            self._by_digest.update((key.sha256, self.tenants[name]) for key in entry.keys)
        self._loaded, self._problem = data, ""

    def _described(self, error: OSError | BadKeyFile) -> str:
        cause = error.strerror if isinstance(error, OSError) else error
        return f"cannot read the key file {self._file}: {cause}"
