"""The model's own chat template, run in a sandbox."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.meta
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.schema import invalid

Message = dict[str, Any]


def special_tokens(files: ModelFiles) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like."""
    config = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
    spelled = {k: v.get("content") if isinstance(v, dict) else v for k, v in config.items()}
    return {k: v for k, v in spelled.items() if k.endswith("_token") and isinstance(v, str)}


class _GenerationBlock(jinja2.ext.Extension):
    """`{% generation %}` marks text for training; here it only passes its body through."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class ChatTemplate:
    def __init__(self, source: str, tokens: dict[str, str]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[jinja2.ext.loopcontrols, _GenerationBlock],
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False, **options}
        )
        helpers = {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
        try:
            self._template = sandbox.from_string(source, globals=helpers | tokens)
        except jinja2.TemplateError as error:
            raise unsupported(f"cannot read the model's chat template: {error}") from error
        self.source = source
        self.variables = jinja2.meta.find_undeclared_variables(sandbox.parse(source))

    def render(self, messages: list[Message], variables: dict[str, Any]) -> str:
        try:
            return self._template.render(
                {"tools": None, "documents": None, **variables, "messages": messages}
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise invalid("messages", f"the model's chat template refused them: {error}") from None


def load_chat_template(files: ModelFiles) -> ChatTemplate | None:
    path = files.find("chat_template.jinja")
    source = path.read_text("utf-8") if path else None
    source = source or files.json("tokenizer_config.json").get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    return ChatTemplate(source, special_tokens(files)) if source else None
