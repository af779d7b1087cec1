"""How each model family writes a tool call."""

import random
import re
import string
from dataclasses import dataclass

NAME = "NAME"
NAME_PATTERN = r"[A-Za-z0-9_.-]{1,128}"
BARE_START = '{ "name" :'  # where a call needs no opener, an answer that starts so is one


@dataclass(frozen=True)
class CallFormat:
    """A call is `opener head ARGUMENTS tail`. A space in these stands for optional whitespace."""

    opener: str
    head: str
    tail: str
    # Where one opener serves a list of calls: what stands between two calls' arguments.
    between: str | None = None
    # The opener may be left out. Such a call counts only at the answer's start, and stands alone.
    bare: bool = False
    id_prefix: str = "call_"
    id_length: int = 24

    def new_id(self, key: str) -> str:
        """The same for the same key."""
        letters = string.ascii_letters + string.digits
        return self.id_prefix + "".join(random.Random(key).choices(letters, k=self.id_length))


def pattern(template: str, name: str = "") -> str:
    """The regular expression for a part of a format, given the one for the tool's name."""
    return r"[ \n]{0,2}".join(map(re.escape, template.split(" "))).replace(NAME, name)


_NAMED = '{ "name": "NAME", "arguments": '
TAGGED = CallFormat("<tool_call>", f" {_NAMED}", " } </tool_call>")
LLAMA_3 = CallFormat("<|python_tag|>", '{ "name": "NAME", "parameters": ', " }", bare=True)
# Mistral's templates accept only ids of nine letters and digits.
MISTRAL_LIST = CallFormat(
    "[TOOL_CALLS]", f" [ {_NAMED}", " } ]", between=f" }}, {_NAMED}", id_prefix="", id_length=9
)
MISTRAL = CallFormat("[TOOL_CALLS]", "NAME[ARGS]", "", id_prefix="", id_length=9)
# parsing/harmony.py reads these by token id. In a header, this text begins a call.
HARMONY = CallFormat(" to", "", "")


def format_of(template: str) -> CallFormat | None:
    """The format that a chat template with tools teaches, if it is one that we can read."""
    if "[TOOL_CALLS]" in template:
        if "[CALL_ID]" in template:
            return None
        return MISTRAL if "[ARGS]" in template else MISTRAL_LIST
    if "<tool_call>" in template:
        return None if "<function=" in template or "<arg_key>" in template else TAGGED
    return LLAMA_3 if "ipython" in template and '"parameters"' in template else None
