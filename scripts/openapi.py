"""Writes the OpenAPI document that routers serve. `make docs` runs this.

It is a committed file because it needs the worker's request models, which a router never imports.
"""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from inferpool_router.server.files import FILES
from inferpool_worker.api.chat_request import ChatRequest
from inferpool_worker.api.completions import CompletionRequest
from inferpool_worker.api.embeddings import EmbeddingRequest
from inferpool_worker.api.generate_request import GenerateRequest
from inferpool_worker.api.messages_request import MessagesRequest
from inferpool_worker.api.rerank import RerankRequest
from inferpool_worker.api.responses_request import ResponsesRequest
from inferpool_worker.api.sessions import SessionRequest
from inferpool_worker.api.speech import SpeechRequest
from inferpool_worker.api.tokenize import DetokenizeRequest, TokenizeRequest
from inferpool_worker.api.transcriptions import TranscriptionRequest
from inferpool_worker.schema import OrSingle

Json = dict[str, Any]

TARGET = FILES["/openapi.json"]
BODIES: dict[str, type[BaseModel]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
    "/v1/messages": MessagesRequest,
    "/v1/generate": GenerateRequest,
    "/generate": GenerateRequest,
    "/tokenize": TokenizeRequest,
    "/detokenize": DetokenizeRequest,
    "/v1/sessions": SessionRequest,
    "/v1/embeddings": EmbeddingRequest,
    "/v1/rerank": RerankRequest,
    "/v1/audio/speech": SpeechRequest,
    "/v1/audio/transcriptions": TranscriptionRequest,
    "/v1/audio/translations": TranscriptionRequest,
}
_SCHEMAS = "#/components/schemas/"
_STRING = {"schema": {"type": "string"}}


class _RequestSchemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])  # everywhere, null means absent

    def default_schema(self, schema: Any) -> Json:
        described = super().default_schema(schema).items()
        return {key: value for key, value in described if (key, value) != ("default", None)}

    def function_before_schema(self, schema: Any) -> Json:
        listed = super().function_before_schema(schema)
        if schema["function"]["function"] is not OrSingle.func:
            return listed
        return {"anyOf": [listed, listed["items"]]}

    def model_schema(self, schema: Any) -> Json:
        described = super().model_schema(schema)
        described.pop("description", None)  # docstrings are for those who read the code
        return described


def _expanded(short: Any) -> Json:
    if isinstance(short, dict):
        fields = {name: _expanded(value) for name, value in short.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}
    if isinstance(short, list):
        return {"type": "array", "items": _expanded(short[0])}
    if short[0].isupper():
        return {"$ref": f"{_SCHEMAS}{short}Reply"}
    return {"type": short.split("|") if "|" in short else short}


def _operation(method: str, path: str, route: Json) -> Json:
    content: Json = {kind: {} for kind in route.get("other", ())}
    if "reply" in route:
        content = {"application/json": {"schema": _expanded(route["reply"])}, **content}
    error = {"application/json": {"schema": _expanded("Error")}}
    return {
        "operationId": "_".join([method, *re.findall(r"\w+", path)]),
        "summary": route["summary"],
        "tags": [route["tag"]],
        "parameters": [
            {"name": name, "in": "path", "required": True, **_STRING}
            for name in re.findall(r"{(\w+)}", path)
        ],
        "responses": {
            "200" if content else "204": {"description": "Done", "content": content},
            "default": {"description": "A refusal or a failure", "content": error},
        },
        **({"security": []} if route.get("keyless") else {}),
    }


def _post(path: str, route: Json, body: type[BaseModel], components: Json) -> Json:
    kind = "multipart/form-data" if body is TranscriptionRequest else "application/json"
    content = {kind: {"schema": {"$ref": _SCHEMAS + body.__name__}}}
    return _operation("post", path, route) | {
        "parameters": [{"$ref": f"#/components/parameters/{n}"} for n in components["parameters"]],
        "requestBody": {"required": True, "content": content},
    }


def document() -> str:
    spec = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    spec["info"]["version"] = version("inferpool")
    components, paths = spec["components"], spec.setdefault("paths", {})
    for name, parameter in components["parameters"].items():
        parameter |= {"name": name, "in": "header", **_STRING}
    for header in components["headers"].values():
        header |= _STRING
    headers = {name: {"$ref": f"#/components/headers/{name}"} for name in components["headers"]}

    explained = {}
    for path, route in spec.pop("x-relayed").items():
        paths[path] = {"post": _post(path, route, BODIES[path], components)}
        paths[path]["post"]["responses"]["200"]["headers"] = headers
        why = {"summary": f"Where {path} would go", "tag": "Explain", "reply": "Explanation"}
        explain = f"/explain{path}"
        explained[explain] = {"post": _post(explain, why, BODIES[path], components)}
    session, ending = "/v1/sessions/{id}", {"summary": "End a stored conversation", "tag": "Text"}
    paths[session] = {"delete": _operation("delete", session, ending)}
    for path, route in spec.pop("x-pages").items():
        paths[path] = {"get": _operation("get", path, route)}
    paths |= explained

    _, requests = models_json_schema(
        [(body, "validation") for body in dict.fromkeys(BODIES.values())],
        ref_template=_SCHEMAS + "{model}",
        schema_generator=_RequestSchemas,
    )
    requests["$defs"]["MessageItem"]["required"].remove("type")  # a validator fills it in
    replies = {f"{name}Reply": _expanded(s) for name, s in components.pop("x-replies").items()}
    components["schemas"] = requests["$defs"] | replies
    # Where two modules have a class of one name, pydantic puts the whole module path before it.
    text = json.dumps(spec, indent=1) + "\n"
    return re.sub(r"inferpool_worker__api__([a-z]+)(?:_request)?__", lambda m: m[1].title(), text)


if __name__ == "__main__":
    TARGET.write_text(document())
