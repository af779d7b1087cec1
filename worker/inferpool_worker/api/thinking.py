"""The many switches for reasoning, resolved to one."""

from typing import NamedTuple

from inferpool_worker.api.chat_request import Conversation
from inferpool_worker.parsing.plan import ReasoningStyle
from inferpool_worker.schema import invalid

_BUDGETS = ("thinking_budget", "thinking_token_budget", "max_thinking_tokens")


class Switch(NamedTuple):
    on: bool | None = None  # None leaves it to the model
    budget: int | None = None
    param: str = "thinking"


def thinking_switch(body: Conversation, style: ReasoningStyle) -> Switch:
    switch = _strongest(body)
    if switch.on and style == "none":
        raise invalid(switch.param, "the model does not reason", "unsupported_capability")
    return switch


def _strongest(body: Conversation) -> Switch:
    budget = body.one_of(*_BUDGETS)
    if thinking := body.thinking:
        budget = budget if thinking.budget_tokens is None else thinking.budget_tokens
        if thinking.type == "disabled" or thinking.budget_tokens == 0:
            return Switch(False)
        return Switch(thinking.type == "enabled" or None, budget or None)
    if budget is not None:
        return Switch(budget > 0, budget or None, min(body.model_fields_set.intersection(_BUDGETS)))
    if body.reasoning_effort:
        return Switch(body.reasoning_effort != "none", None, "reasoning_effort")
    if (enabled := body.chat_template_kwargs.get("enable_thinking")) is not None:
        param = "chat_template_kwargs.enable_thinking"
        if not isinstance(enabled, bool):
            raise invalid(param, "must be true or false")
        return Switch(enabled, None, param)
    return Switch(body.enable_thinking, None, "enable_thinking")
