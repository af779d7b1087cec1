"""The key file: tenants, their limits, and the hashes of their keys. Users store this format."""

import codecs
import hashlib
import re
import secrets
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

# The file's name in a Secret.
FILE_NAME = "keys.json"
_TENANT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_ID_DIGITS = 12

Limit = Annotated[int, Meta(ge=1, le=10**9)]


class BadKeyFile(ValueError):
    """The message names the fault, and quotes no key."""


# A field that is misspelt, or from a later release, could be a limit. So none is passed over.
class _Entry(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Key(_Entry):
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    created: str = ""
    note: str = ""

    @property
    def id(self) -> str:
        return self.sha256[:_ID_DIGITS]


class TenantEntry(_Entry):
    # None allows all, or sets no limit.
    models: frozenset[str] | None = None
    max_concurrency: Limit | None = None
    requests_per_minute: Limit | None = None
    # Higher goes first.
    priority: int = 0
    keys: list[Key] = []


class KeyFile(_Entry):
    tenants: dict[str, TenantEntry]

    def add_key(self, tenant: str, note: str = "") -> str:
        """Returns the new key, which is stored nowhere."""
        key = f"ipk-{secrets.token_hex(24)}"
        created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        entry = self.tenants.setdefault(tenant, TenantEntry())
        entry.keys.append(Key(digest(key.encode()), created, note))
        return key

    def encode(self) -> bytes:
        data = msgspec.json.format(msgspec.json.encode(self, order="deterministic")) + b"\n"
        decode(data)  # a file that servers would refuse is never written
        return data


def digest(key: bytes) -> str:
    """Keys are random and long, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


def decode(data: bytes) -> KeyFile:
    try:
        file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=KeyFile)
    except (ValueError, RecursionError) as error:
        raise BadKeyFile(str(error)) from None
    owners: dict[str, str] = {}
    for name, entry in file.tenants.items():
        if not _TENANT_NAME.fullmatch(name):
            rule = "up to 63 letters, digits, dots, dashes and underscores"
            raise BadKeyFile(f"the tenant name {name[:80]!r} must be {rule}")
        for key in entry.keys:
            if (owner := owners.setdefault(key.sha256, name)) != name:
                raise BadKeyFile(f"the key {key.id} belongs to both {owner} and {name}")
    return file
