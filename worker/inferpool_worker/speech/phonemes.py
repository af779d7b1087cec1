"""From text to IPA, by the `espeak-ng` program. Its licence is the reason for not linking it."""

import re
import subprocess
import unicodedata

PROGRAM = "espeak-ng"
_CLAUSE_END = re.compile(r"""([,;:.!?])["'”’)]*(?:\s+|$)""")
# The program reads [[...]] as phonemes, and control characters as commands.
_COMMANDS = re.compile(r"[\[\]\x00-\x1f]")
_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")


def _ipa(text: str, language: str) -> str:
    command = [PROGRAM, "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True, timeout=30)
    return " ".join(_LANGUAGE_SWITCH.sub("", done.stdout.decode(errors="ignore")).split())


def phonemes_of(phrase: str, language: str) -> str:
    """With the punctuation, which the program drops and voices take their pauses from."""
    parts = _CLAUSE_END.split(_COMMANDS.sub(" ", phrase))
    clauses = zip(parts[::2], [*parts[1::2], ""], strict=True)
    spoken = []
    for words, mark in clauses:
        if words.strip() and (ipa := _ipa(words, language)):
            spoken.append(ipa + mark)
    # Within a phrase, a full stop can only be that of an abbreviation.
    return unicodedata.normalize("NFD", " ".join(spoken).replace(". ", " "))
