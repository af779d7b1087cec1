"""Speech and voice chat, on one worker that chats, hears and speaks. Whisper checks the voice."""

import base64
import io
import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferpool_worker.speech.phonemes import phonemes_of
from inferpool_worker.speech.phrases import FIRST_LONGEST, LONGEST, Phrases
from inferpool_worker.speech.tempo import at_speed
from tests.support import CHAT_MODEL
from tests.worker.client import CHAT
from tests.worker.media.files import asking, audio_file, audio_part, recording, samples
from tests.worker.media.models import VOICE, WHISPER

SPEECH, RATE = "/v1/audio/speech", 24_000
TEXT = "Good morning, my friend. The weather is very nice today."


@pytest.fixture(scope="module")
def talker(worker, device, espeak):
    speech = f"--speech-to-text=hf://{WHISPER}", f"--text-to-speech={VOICE}"
    return worker(CHAT_MODEL, device, "--max-context=512", *speech)


def speak(client, text=TEXT, **fields):
    fields = {"voice": "alloy"} | fields
    return client.openai().audio.speech.create(model="chat", input=text, **fields).content


def heard(client, data):
    return client.openai().audio.transcriptions.create(model="chat", file=data).text.lower()


def from_pcm(data):
    return audio_file(np.frombuffer(data, "<i2") / 2**15, given_rate=RATE)


@pytest.mark.parametrize(
    ("kind", "start"),
    [("mp3", b"ID3"), ("wav", b"RIFF"), ("flac", b"fLaC"), ("opus", b"OggS"), ("aac", b"\xff\xf1")],
)
def test_each_format_says_the_text(talker, kind, start):
    data = speak(talker, response_format=kind)
    assert data.startswith(start)
    # A voice varies from run to run, and the smallest Whisper mishears a word now and then.
    text = heard(talker, data)
    assert sum(word in text for word in ("morning", "friend", "weather", "nice", "today")) >= 3


def test_pcm_is_24_khz_and_speed_shortens_it(talker):
    slow, usual, fast = (speak(talker, response_format="pcm", speed=s) for s in (0.5, 1, 4))
    assert 2.5 < len(usual) / 2 / RATE < 5.5
    assert [len(slow) / len(usual), len(usual) / len(fast)] == pytest.approx([2, 4], rel=0.25)


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 1.25, 2, 4])
def test_speed_changes_the_length_and_not_the_pitch(speed):
    tone = np.sin(np.arange(4 * RATE) * 2 * np.pi * 440 / RATE).astype(np.float32)
    changed = at_speed(tone, RATE, speed)
    assert len(changed) == pytest.approx(len(tone) / speed, rel=0.03)
    pitch = np.abs(np.fft.rfft(changed)).argmax() * RATE / len(changed)
    assert pitch == pytest.approx(440, abs=5)
    assert all(len(at_speed(tone[:length], RATE, speed)) for length in (256, RATE // 10 + 1))


def test_a_long_text_is_heard_before_it_is_all_spoken(talker):
    body = talker.body(SPEECH, input=f"{TEXT} " * 1500, response_format="pcm")
    with talker.http.stream("POST", SPEECH, json=body) as response:
        assert next(response.iter_bytes(RATE))
    assert speak(talker, "Still here.")


def test_events(talker):
    *deltas, done = talker.events(SPEECH, input=TEXT, stream_format="sse")
    assert [event["type"] for event in deltas] == ["speech.audio.delta"] * 2
    assert done["type"] == "speech.audio.done"
    assert len(samples(b"".join(base64.b64decode(event["audio"]) for event in deltas))) > 40_000


@pytest.mark.parametrize("text", ["...", "🙂", "--help", "a\0b\x01", "9" * 60])
def test_odd_text_gives_a_playable_file(talker, text):
    assert len(samples(speak(talker, text, speed=4)))


def test_text_is_not_read_as_phonemes(espeak):
    assert phonemes_of("[[cat]]", "en") == phonemes_of("cat", "en")


@pytest.mark.parametrize(
    "fields",
    [
        {"input": " "},
        {"input": "a" * 100_001},
        {"voice": "nobody"},
        {"speed": 5},
        {"response_format": "midi"},
        {"ref_audio": "data:audio/wav;base64,AAAA"},
        {"instructions": "Whisper."},
    ],
)
def test_bad_fields_are_refused_by_name(talker, fields):
    assert talker.refusal(SPEECH, **{"input": "Hi"} | fields)["param"] in fields


def test_a_voice_alone(worker, device, espeak):
    client = worker(VOICE, device)
    offered = client.http.get("/v1/capabilities").json()["models"][0]["capabilities"]
    assert offered == ["speech", "streaming"]
    data = speak(client, "Hello.", voice="en_US-ljspeech-medium", response_format="wav")
    with wave.open(io.BytesIO(data)) as file:
        assert (file.getframerate(), 2 * file.getnframes()) == (RATE, len(data) - 44)
    assert client.refusal("/tokenize", prompt="a")["code"] == "unsupported_capability"


def test_one_request_hears_and_answers_aloud(talker):
    create, messages = (
        talker.openai().chat.completions.create,
        asking(audio_part(recording("question"))),
    )
    fields = {"model": "chat", "temperature": 0, "max_tokens": 8, "modalities": ["text", "audio"]}
    reply = create(**fields, messages=messages, audio={"voice": "nova", "format": "wav"})
    message = reply.choices[0].message
    typed = talker.chat(messages=asking("What is the capital of France?"), max_tokens=8)
    assert message.content == message.audio.transcript == typed["content"]
    sound = base64.b64decode(message.audio.data)
    with wave.open(io.BytesIO(sound)) as file:
        assert 2 * file.getnframes() == len(sound) - 44
    assert "capital" in heard(talker, sound)

    def tokens_with(answer):
        history = [*messages, {"role": "assistant", **answer}, *asking("Why?")]
        return talker.json("/tokenize", messages=history)["tokens"]

    assert tokens_with({"audio": {"id": message.audio.id}}) == tokens_with(
        {"content": message.content}
    )


def test_a_stream_speaks_sentence_by_sentence(talker):
    begun = [*asking("Name the capitals of France, Italy and Spain in three sentences.")]
    audio = {"voice": "alloy", "format": "pcm16"}
    *chunks, _ = talker.events(CHAT, messages=begun, audio=audio, min_tokens=30, max_tokens=30)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    text = "".join(delta.get("content", "") for delta in deltas)
    assert "".join(delta["audio"]["transcript"] for delta in deltas) == text
    sounds = [delta["audio"]["data"] for delta in deltas if "data" in delta["audio"]]
    assert len(sounds) > 1
    assert "capital" in heard(talker, from_pcm(base64.b64decode("".join(sounds), validate=True)))
    assert deltas[-1]["audio"]["id"]


@given(
    st.lists(st.sampled_from(["a", "word" * 9, " ", ". ", ", ", "Dr. ", "\n", "。"]), max_size=80)
)
def test_phrases_lose_nothing_however_the_text_arrives(pieces):
    whole, cutter = Phrases().feed("".join(pieces), last=True), Phrases()
    assert [p for piece in pieces for p in cutter.feed(piece)] + cutter.feed("", last=True) == whole
    assert "".join("".join(whole).split()) == "".join("".join(pieces).split())
    assert all(len(p) <= (LONGEST if i else FIRST_LONGEST) for i, p in enumerate(whole))
