"""Key files for tests. Each tenant's key is its name."""

import json

from inferpool.keys.key_file import digest


def write_keys(path, **tenants):
    """Each value holds the tenant's limits, as the file spells them."""
    entries = {n: {**t, "keys": [{"sha256": digest(n.encode())}]} for n, t in tenants.items()}
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"tenants": entries}))
    return draft.replace(path)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}
