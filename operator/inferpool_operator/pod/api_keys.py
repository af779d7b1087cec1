"""Gives the Secret of key hashes to the container that callers reach, and to no other."""

from inferpool.keys.key_file import FILE_NAME
from inferpool_operator.objects import Json
from inferpool_operator.settings import Auth

_VOLUME = "api-keys"
_PATH = "/etc/inferpool/keys"


def volume(auth: Auth) -> Json:
    return {"name": _VOLUME, "secret": {"secretName": auth.secret}}


def checking_keys(container: Json) -> Json:
    mount = {"name": _VOLUME, "mountPath": _PATH, "readOnly": True}
    # A flag, not a variable: an image too old to know it must fail, and not stand open.
    command, *flags = container["args"]
    return container | {
        "args": [command, f"--keys={_PATH}/{FILE_NAME}", *flags],
        "volumeMounts": [*container.get("volumeMounts", ()), mount],
    }
