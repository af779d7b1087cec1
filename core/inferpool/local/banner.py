"""What `inferpool up` prints once everything answers."""

import json
import shlex

from inferpool.capabilities import CHAT, EMBEDDING, Offer

_SAMPLES: dict[str, tuple[str, dict[str, object]]] = {
    CHAT: (
        "/v1/chat/completions",
        {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 64},
    ),
    EMBEDDING: ("/v1/embeddings", {"input": "Hello."}),
}


def banner(address: str, offers: list[Offer], needs_key: bool) -> str:
    models = [model for offer in offers for model in offer.models]
    listed = dict.fromkeys(f"  {model.id}: {', '.join(model.capabilities)}" for model in models)
    lines = ["", f"inferpool is serving at {address}/v1", *listed, "", "Try it:"]
    key = ' -H "Authorization: Bearer $KEY"' if needs_key else ""
    for capability, (route, fields) in _SAMPLES.items():
        if name := next((m.id for m in models if capability in m.capabilities), None):
            body = shlex.quote(json.dumps({"model": name, **fields}))
            lines.append(f"  curl {address}{route}{key} -d {body}")
    lines.append(f"  or open {address}/ui")
    return "\n".join([*lines, "", "Ctrl-C stops it."])
