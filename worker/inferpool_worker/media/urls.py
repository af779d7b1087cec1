"""The bytes behind a URL in a request: inline data, or a download from a host that is allowed."""

import asyncio
import re
from collections.abc import Collection

import aiohttp
import pybase64
from yarl import URL

from inferpool_worker.schema import invalid

MOST_BYTES = 20 * 2**20
_MOST_REDIRECTS = 5
_SECONDS = 20
_REDIRECTS = (301, 302, 303, 307, 308)
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{64}")


def _check_size(size: int, param: str) -> None:
    if size > MOST_BYTES:
        raise invalid(param, f"is above the limit of {MOST_BYTES // 2**20} MiB", "media_too_large")


def from_base64(text: str, param: str) -> bytes:
    try:
        # The `base64` program wraps its lines, and some encoders leave the padding out.
        compact = "".join(text.split()).rstrip("=")
        data = pybase64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
    except ValueError:
        raise invalid(param, "is not valid base64", "invalid_media") from None
    _check_size(len(data), param)
    return data


async def content_of(url: str, allowed_hosts: Collection[str], param: str) -> bytes:
    if url[:5].lower() == "data:":
        header, _, text = url.partition(",")
        if not header.lower().endswith(";base64"):
            raise invalid(param, "a data: URL must be in base64", "invalid_media")
        return await asyncio.to_thread(from_base64, text, param)
    if _BARE_BASE64.match(url):
        return await asyncio.to_thread(from_base64, url, param)
    try:
        return await _download(URL(url), allowed_hosts, param)
    except TimeoutError:
        raise invalid(param, f"did not arrive within {_SECONDS} s", "media_unreachable") from None
    except aiohttp.ClientError as error:
        problem = f"could not be fetched ({type(error).__name__})"
        raise invalid(param, problem, "media_unreachable") from None
    except ValueError:
        raise invalid(param, "is not a valid URL", "invalid_media") from None


def _check_allowed(url: URL, allowed_hosts: Collection[str], param: str) -> None:
    if url.scheme not in ("http", "https"):
        raise invalid(param, "must be a data:, http: or https: URL", "media_not_allowed")
    if url.raw_host not in {host.lower() for host in allowed_hosts}:
        problem = f"the host {(url.raw_host or '')[:256]!r} is not in the pool's allowedMediaHosts"
        raise invalid(param, f"{problem}; send a data: URL", "media_not_allowed")


async def _download(url: URL, allowed_hosts: Collection[str], param: str) -> bytes:
    async with asyncio.timeout(_SECONDS), aiohttp.ClientSession() as session:
        for _ in range(_MOST_REDIRECTS + 1):
            _check_allowed(url, allowed_hosts, param)
            async with session.get(url, allow_redirects=False) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await _body(response, param)
                url = url.join(URL(response.headers["Location"]))
    raise invalid(param, f"redirects more than {_MOST_REDIRECTS} times", "media_unreachable")


async def _body(response: aiohttp.ClientResponse, param: str) -> bytes:
    if response.status != 200:
        raise invalid(param, f"its host answered {response.status}", "media_unreachable")
    _check_size(response.content_length or 0, param)
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        _check_size(len(body), param)
    return bytes(body)
