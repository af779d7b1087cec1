"""A Piper voice: NAME.onnx beside NAME.onnx.json."""

import asyncio
import shutil
import subprocess

from inferpool import capabilities
from inferpool_worker.models.files import ModelFiles, unsupported
from inferpool_worker.models.runtime import open_session
from inferpool_worker.served import Served
from inferpool_worker.settings import Settings
from inferpool_worker.speech.phonemes import PROGRAM, phonemes_of

_CONCURRENCY = 8


def _voices(files: ModelFiles) -> list[str]:
    return sorted(path.name.removesuffix(".onnx.json") for path in files.folder.glob("*.onnx.json"))


def recognises(files: ModelFiles) -> bool:
    return bool(_voices(files))


def load(files: ModelFiles, settings: Settings, loop: asyncio.AbstractEventLoop) -> Served:
    from inferpool_worker.speech.voice import Voice  # imports PyAV

    name, *others = _voices(files)
    config = files.json(f"{name}.onnx.json")
    if others:
        raise unsupported(f"{files.source} holds several voices; give each a folder of its own")
    if config.get("phoneme_type", "espeak") != "espeak":
        raise unsupported(f"phoneme_type {config['phoneme_type']!r} is not supported")
    if shutil.which(PROGRAM) is None:
        raise unsupported(f"a Piper voice needs the program {PROGRAM}; install that package")
    try:
        greeting = phonemes_of("Hello.", config["espeak"]["voice"])
    except subprocess.CalledProcessError:
        raise unsupported(f"{PROGRAM} lacks the language {config['espeak']['voice']}") from None
    voice = Voice(open_session(files.onnx_graph(f"{name}.onnx")[0], settings), config, name)
    voice.writer("mp3").write(voice.run(greeting, 0), last=True)
    offered = frozenset({capabilities.SPEECH, capabilities.STREAMING})
    return Served(offered, settings.max_concurrency or _CONCURRENCY, voice=voice)
