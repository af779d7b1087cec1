"""The input of an encoder-decoder model, from a request's text or token ids."""

from collections.abc import Callable

import numpy as np

from inferpool_worker.api.fields import TextFields
from inferpool_worker.arrays import Floats, Tokens
from inferpool_worker.media.attached import Source
from inferpool_worker.schema import invalid
from inferpool_worker.served import TextModel
from inferpool_worker.text.source_format import SourceFormat


def _language(model: TextModel, given: str | None, default: str | None, param: str) -> int | None:
    known = model.source_format.languages if model.source_format else {}
    if not known:
        if given is not None:
            raise invalid(param, "the model has no language tokens")
        return None
    if (name := given or default) not in known:
        problem = "is needed, since the pool has no default" if name is None else "is not known"
        raise invalid(param, f"{problem}; the model's languages are named like {min(known)}")
    return known[name]


def languages_of(model: TextModel, body: TextFields) -> tuple[int | None, int | None]:
    """The tokens of the source's language and the target's."""
    defaults = model.settings.defaults
    return (
        _language(model, body.src_lang, defaults.source_language, "src_lang"),
        _language(model, body.tgt_lang, defaults.target_language, "tgt_lang"),
    )


def source_of(form: SourceFormat, ids: list[int], param: str) -> Source:
    if form.spectrogram:
        raise invalid(param, "the model hears audio, and reads no text", "unsupported_capability")
    if len(ids) > form.longest:
        problem = f"has {len(ids)} tokens, and the encoder takes {form.longest}"
        raise invalid(param, problem, "context_length_exceeded")
    return form.of_ids(ids)


def starting_with(token: int) -> Callable[[Floats, Tokens], None]:
    def rule(logits: Floats, generated: Tokens) -> None:
        if not generated:
            logits[:], logits[token] = -np.inf, 0

    return rule
