"""Where `inferpool keys` finds the key file: on disk, or in a Secret. No edit undoes another."""

import asyncio
import base64
import fcntl
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import aiohttp

from inferpool.api_server import log_in
from inferpool.errors import StartupError
from inferpool.keys.key_file import FILE_NAME, BadKeyFile, KeyFile, decode
from inferpool.names import KEYS_COPY_OF

T = TypeVar("T")
Change = Callable[[KeyFile], T]

_ATTEMPTS = 10


def _changed(data: bytes | None, change: Change[T], place: object) -> tuple[T, bytes | None]:
    """What `change` returns, and the new content if it differs."""
    try:
        file = KeyFile({}) if data is None else decode(data)
        before, result = file.encode(), change(file)
        after = file.encode()
    except BadKeyFile as error:
        raise StartupError(f"{place}: {error}") from None
    return result, None if after == before else after


@dataclass(frozen=True)
class FileStore:
    path: Path

    def edit(self, change: Change[T], *, create: bool = False) -> T:
        path = self.path.resolve()
        try:
            # The file itself is replaced, so the lock is on its folder.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                old = None if create and not path.exists() else path.read_bytes()
                result, new = _changed(old, change, self.path)
                if new:
                    _replace(path, new)
            finally:
                os.close(folder)
        except OSError as error:
            raise StartupError(f"{self.path}: {error.strerror}") from None
        return result


def _replace(path: Path, data: bytes) -> None:
    """Servers never see half of it."""
    draft = path.with_name(f".{path.name}.new")
    with draft.open("wb") as file:
        if path.exists():
            shutil.copymode(path, draft)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@dataclass(frozen=True)
class SecretStore:
    name: str
    namespace: str | None

    def edit(self, change: Change[T], *, create: bool = False) -> T:
        """The Secret must exist, whatever `create` says: a typo must not make a second one."""
        try:
            return asyncio.run(self._edit(change))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise StartupError(f"cannot reach the cluster: {error or 'it timed out'}") from None

    async def _edit(self, change: Change[T]) -> T:
        try:
            login = await log_in()
        except StartupError as error:
            raise StartupError(f"no --file was given, and {error}") from None
        namespace = self.namespace or login.namespace
        place = f"the Secret {namespace}/{self.name}"
        url = login.url(f"/api/v1/namespaces/{quote(namespace, '')}/secrets/{quote(self.name, '')}")
        async with login.session(aiohttp.ClientTimeout(total=30)) as session:
            for _ in range(_ATTEMPTS):
                async with session.get(url) as response:
                    await _check(response, place)
                    secret = await response.json()
                if source := secret["metadata"].get("annotations", {}).get(KEYS_COPY_OF):
                    raise StartupError(f"{place} is a copy; use --namespace {source}")
                stored = secret.setdefault("data", {}).get(FILE_NAME)
                result, new = _changed(stored and base64.b64decode(stored), change, place)
                if new is None:
                    return result
                secret["data"][FILE_NAME] = base64.b64encode(new).decode()
                async with session.put(url, json=secret) as response:
                    if response.status != 409:
                        await _check(response, place)
                        return result
        raise StartupError(f"{place} keeps changing; try again")


async def _check(response: aiohttp.ClientResponse, place: str) -> None:
    if response.status == 404:
        raise StartupError(f"{place} does not exist; give the release's --namespace, or a --file")
    if not response.ok:
        raise StartupError(f"{place}: {(await response.json()).get('message', response.reason)}")
