"""The one request type that every protocol translates into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inferpool_worker.arrays import Floats, Tokens, as_tokens
from inferpool_worker.media.attached import Attached, Source
from inferpool_worker.models.lora import Adapter
from inferpool_worker.parsing.ending import Ending
from inferpool_worker.parsing.plan import OutputPlan
from inferpool_worker.sampling.fields import Retention, Sampling
from inferpool_worker.sampling.grammar import Grammar


@dataclass(frozen=True)
class Beams:
    width: int
    length_penalty: float
    early_stopping: int  # 0: when no live beam can win now; 1: at once; 2: when none ever can
    diversity: float
    interim: bool = False


@dataclass(frozen=True)
class Generation:
    """One prompt, and how to continue it."""

    prompt: Tokens
    ending: Ending
    sampling: Sampling
    media: Attached | None = None
    choices: int = 1
    beams: Beams | None = None
    bad_words: tuple[Tokens, ...] = ()
    bias: Floats | None = None  # for every token of the vocabulary
    rule: Callable[[Floats, Tokens], None] | None = None  # edits logits, given the output so far

    output: OutputPlan = field(default_factory=OutputPlan)
    grammar: Grammar | None = None
    grammar_after_budget: Grammar | None = None  # takes over once reasoning is closed by force

    logprobs: int | None = None  # the number of alternatives
    score_prompt: bool = False
    keep_prompt_logits: bool = False
    keep_logits: bool = False

    adapter: Adapter | None = None
    tenant: str = ""
    retention: Retention | None = None
    positions: Tokens | None = None

    speculate: bool = True
    first_draft: Tokens = field(default_factory=as_tokens)
    prediction: Tokens = field(default_factory=as_tokens)  # text that the answer may repeat

    reply_id: str = ""  # when given, the ids of tool calls follow from it
    # For each choice, the tokens of the deltas that another worker has sent.
    replay: Sequence[list[list[int]]] = ()

    @property
    def input_tokens(self) -> int:
        """What the caller gave: for an encoder-decoder model, the encoder's input."""
        return self.media.length if isinstance(self.media, Source) else len(self.prompt)

    @property
    def scope(self) -> tuple[str, str]:
        """Requests share cached state only within a scope."""
        return self.tenant, self.adapter.digest if self.adapter else ""
