"""Merges a pool's `podTemplate` over the generated one, much as `kubectl patch` would."""

from typing import Any

# Lists whose items are matched by a field. `tolerations` add up; any other list is replaced.
_ITEM_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# Each of these holds one of several alternatives, and a mix of two would be invalid.
_WHOLE_ITEMS = {"env", "volumes"}
_PROBE_ACTIONS = {"exec", "grpc", "httpGet", "tcpSocket"}


def merge(base: Any, override: Any, field: str = "") -> Any:
    """Neither argument is changed. `null` removes a field."""
    if isinstance(base, dict) and isinstance(override, dict):
        if field.endswith("Probe") and (actions := _PROBE_ACTIONS & override.keys()):
            base = {key: base[key] for key in base.keys() - (_PROBE_ACTIONS - actions)}
        merged = base | {key: merge(base.get(key), value, key) for key, value in override.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(override, list):
        if field == "tolerations":
            return base + override
        if field in _ITEM_KEYS and all(isinstance(item, dict) for item in override):
            return _merge_items(base, override, field)
    return override


def _merge_items(base: list[Any], override: list[Any], field: str) -> list[Any]:
    key = _ITEM_KEYS[field]
    items = {str(item.get(key)): item for item in base}
    for item in override:
        name = str(item.get(key))
        items[name] = item if field in _WHOLE_ITEMS else merge(items.get(name), item)
    return list(items.values())
