"""The time to Piper's first audio; then Whisper on that speech, against two peers."""

import io
import json
import os
import statistics
import tempfile
import time
import urllib.request
from typing import Any

import transformers
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel, decode_audio
from harness import compare, post, sentences, word_error_rate, worker

VOICE, WHISPER = "rhasspy/piper-voices/en/en_US/ljspeech/medium", "openai/whisper-tiny"
TEXTS = sentences()


def speaking(address: str, text: str, kind: str) -> Any:
    body = json.dumps({"model": "m", "input": text, "response_format": kind}).encode()
    return urllib.request.urlopen(f"{address}/v1/audio/speech", body)


def first_audio(address: str, case: str, texts: list[str]) -> None:
    times = []
    for text in texts:
        started = time.perf_counter()
        with speaking(address, text, "mp3") as response:
            response.read(1024)
            times.append(1000 * (time.perf_counter() - started))
        time.sleep(0.6)  # the phrase that was under way ends
    print(f"first audio, {case}: median {statistics.median(times):.0f} ms, worst {max(times):.0f}")


def transcribe(url: str, case: str, clips: dict[str, bytes], callers: int, peers: Any) -> None:
    pipeline, faster = peers
    sounds = [decode_audio(io.BytesIO(file)) for file in clips.values()]

    def ours(_: int) -> list[str]:
        bodies = [{"file": io.BytesIO(file)} for file in clips.values()]
        return [reply["text"] for reply in post(url, bodies, callers)]

    def with_pipeline(_: int) -> list[str]:
        options = {"return_timestamps": True, "generate_kwargs": {"num_beams": 1}}
        return [result["text"] for result in pipeline(list(sounds), batch_size=callers, **options)]

    def with_faster(_: int) -> list[str]:
        return ["".join(s.text for s in faster.transcribe(x, beam_size=1)[0]) for x in sounds]

    seconds = sum(map(len, sounds)) / 16_000
    sides = {"ours": ours, "transformers": with_pipeline, "faster_whisper": with_faster}
    results = compare(f"Whisper, {case} ({seconds:.0f} s)", seconds, "times real time", **sides)
    errors = (word_error_rate(" ".join(clips), " ".join(texts)) for texts in results)
    print("  word errors:", ", ".join(f"{rate:.1%}" for rate in errors))


if __name__ == "__main__":
    with worker(VOICE) as address:
        first_audio(address, "a sentence", TEXTS[:8])
        first_audio(address, "50,000 characters", [" ".join(TEXTS[i:])[:50_000] for i in range(8)])
        short = {text: speaking(address, text, "flac").read() for text in TEXTS[:16]}
        started, text = time.perf_counter(), " ".join(TEXTS[16:56])
        long = {text: speaking(address, text, "wav").read()}
        print(
            f"speech: {len(long[text]) / 48_000 / (time.perf_counter() - started):.0f}x real time"
        )
    with worker(WHISPER) as address, tempfile.TemporaryDirectory() as folder:
        TransformersConverter(WHISPER, copy_files=["tokenizer.json"]).convert(folder, force=True)
        peers = (
            transformers.pipeline("automatic-speech-recognition", WHISPER, device="cpu"),
            WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=os.cpu_count()),
        )
        url = f"{address}/v1/audio/transcriptions"
        transcribe(url, "16 sentences", short, 1, peers)
        transcribe(url, "8 callers", short, 8, peers)
        transcribe(url, "one recording", long, 1, peers)
