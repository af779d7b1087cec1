"""Writes docs/pool-reference.md from the CRD. `make docs` runs this."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferpool.pool_rules import SPEC_RULES
from inferpool_operator import crd

Json = dict[str, Any]

TARGET = Path(__file__).parent.parent / "docs/pool-reference.md"
_PAGE = """\
# Pool reference

Every field of an `InferencePool` (`inferpool.dev/v1alpha1`). [Pools](pools.md) explains how they
work together. `make docs` generates this page from [the schema](../core/inferpool/pool.py).

## `spec`

| Field | Type | Default | Meaning |
|---|---|---|---|
{spec}

## Rules

The API server, `inferpool validate` and `inferpool up` refuse a pool with these messages:

{rules}

## `status`

| Field | Type | Meaning |
|---|---|---|
{status}
"""
_BOUNDS = {"minimum": "from {}", "maximum": "up to {}", "maxItems": "at most {}"}
_INT32_MAX = 2**31 - 1


def _fields(schema: Json, path: str = "") -> Iterator[tuple[str, Json, bool]]:
    for name, field in schema.get("properties", {}).items():
        yield path + name, field, name in schema.get("required", ())
        inner = f"{path}{name}{'[]' if 'items' in field else ''}."
        yield from _fields(field.get("items", field), inner)


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    kind = f"list of {field['items']['type']}s" if "items" in field else field["type"]
    bounds = _BOUNDS | ({"minimum": "above {}"} if field.get("exclusiveMinimum") else {})
    limits = [
        text.format(field[key])
        for key, text in bounds.items()
        if field.get(key, _INT32_MAX) != _INT32_MAX
    ]
    return f"{kind}, {' '.join(limits)}" if limits else kind


def _default(field: Json, required: bool) -> str:
    if "default" not in field:
        return "required" if required else ""
    value = field["default"]
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _row(path: str, field: Json, *more: str) -> str:
    meaning = " ".join(field["description"].split())
    return f"| {' | '.join([f'`{path}`', _type(field), *more, meaning])} |"


def document() -> str:
    parts = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    spec = (_row(p, f, _default(f, required)) for p, f, required in _fields(parts["spec"]))
    return _PAGE.format(
        spec="\n".join(spec),
        rules="\n".join(f"- {rule.message}" for rule in SPEC_RULES),
        status="\n".join(_row(path, field) for path, field, _ in _fields(parts["status"])),
    )


if __name__ == "__main__":
    TARGET.write_text(document())
