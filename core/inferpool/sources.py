"""Where a model comes from: `hf://owner/repo[/folder][@revision]`, `pvc://claim/path` or a path."""

import re
from dataclasses import dataclass

# Written in the syntax that Python and Kubernetes share, since the CRD checks it too.
_HUB = r"hf://([A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+)((?:/[^/@\s]+)*)/?(?:@([^@\s]+))?"
_CLAIM = r"pvc://([a-z0-9](?:[a-z0-9.-]*[a-z0-9])?)(/.*)?"
_PATH = r"[^:]+"
SOURCE_PATTERN = f"^(?:{_HUB}|{_CLAIM}|{_PATH})$"
SOURCE_FORMS = "hf://owner/repo[/folder][@revision], pvc://claim/path or a folder's path"


@dataclass(frozen=True)
class HubSource:
    repo: str
    folder: str = ""
    revision: str | None = None


@dataclass(frozen=True)
class ClaimSource:
    claim: str
    path: str = ""


@dataclass(frozen=True)
class FolderSource:
    path: str


Source = HubSource | ClaimSource | FolderSource


def parse_source(text: str) -> Source:
    if match := re.fullmatch(_HUB, text):
        return HubSource(match[1], match[2].strip("/"), match[3])
    if match := re.fullmatch(_CLAIM, text):
        return ClaimSource(match[1], (match[2] or "").strip("/"))
    if re.fullmatch(_PATH, text):
        return FolderSource(text)
    raise ValueError(f"{text!r} is not a model source; write {SOURCE_FORMS}")
