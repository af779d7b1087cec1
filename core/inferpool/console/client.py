"""Asks a router for JSON. Whatever goes wrong becomes one line that says what to do."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Iterable
from typing import Any

from inferpool.console.tables import printable
from inferpool.errors import StartupError

_TIMEOUT_SECONDS = 10


class RouterClient:
    def __init__(self, url: str, api_key: str | None) -> None:
        # The address that an SDK is given will do too.
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self._api_key = (api_key or "").strip()
        if not self.url.startswith(("http://", "https://")):
            raise StartupError(f"--url must start with http:// or https://, unlike {url!r}")
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise StartupError("the API key has a character that no key has")

    def ask(self, path: str, body: bytes | None = None, headers: Iterable[str] = ()) -> Any:
        """`headers` are written as for curl."""
        try:
            request = urllib.request.Request(self.url + path, body)
            for name, _, value in (header.partition(":") for header in headers):
                request.add_header(name.strip(), value.strip())
            if self._api_key:
                request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise StartupError(self._refusal(error)) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise StartupError(f"{self.url} is not an inferpool router") from None
        except (ValueError, http.client.InvalidURL) as error:
            raise StartupError(f"cannot ask {self.url}: {error}") from None
        except (OSError, http.client.HTTPException) as error:
            cause = printable(getattr(error, "reason", error))
            raise StartupError(
                f"no router answers at {self.url} ({cause}); start one with `inferpool up`, "
                "forward a cluster's with `kubectl port-forward`, or give --url"
            ) from None

    def _refusal(self, error: urllib.error.HTTPError) -> str:
        if error.code == 401 and not self._api_key:
            return f"{self.url} needs an API key; set INFERPOOL_API_KEY or give --api-key"
        try:
            message = json.load(error)["error"]["message"]
        except (ValueError, LookupError, TypeError):
            message = "is it an inferpool router?"
        return f"{self.url} answered {error.code}: {printable(message)}"
