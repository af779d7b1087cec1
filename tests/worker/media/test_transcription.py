import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import torch
import transformers

from inferpool_worker.speech.spectrogram import spectrogram_of
from tests.worker.client import CHAT, TOKENS
from tests.worker.media.files import (
    RATE,
    asking,
    audio_file,
    audio_part,
    disc,
    encoded,
    recording,
    samples,
    tensor,
    video_file,
)
from tests.worker.media.models import EXACT, WHISPER

QUESTION = "What is the capital of France?"
SPOKEN, STORY = samples(recording("question")), samples(recording("story"))
NOISE = np.random.default_rng(0).normal(size=8 * RATE)


@pytest.fixture(scope="module")
def whisper(worker, device):
    return worker(f"hf://{WHISPER}", device)


def transcribe(client, data, **fields):
    return client.openai(strict=False).audio.transcriptions.create(
        model="chat", file=data, **fields
    )


def test_fp32_matches_transformers(worker, device):
    client = worker(f"hf://{WHISPER}", device, EXACT)
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    features = processor(STORY, sampling_rate=RATE, return_tensors="pt").input_features
    np.testing.assert_allclose(spectrogram_of(STORY, 80, 3000), features[0], atol=1e-3)

    start = [50258, 50259, 50359, 50363]
    wanted = {"return_context_logits": True, "return_encoder_output": True}
    given = {"shape": [80, 3000], "data": encoded(features.numpy().tobytes())}
    reply = client.json(
        TOKENS, input_token_ids=start, encoder_input_features=given, output_config=wanted
    )
    output = reply["responses"][0]["output"]
    expected = model.requires_grad_(False)(features, decoder_input_ids=torch.tensor([start]))
    np.testing.assert_allclose(tensor(output["context_logits"]), expected.logits[0], atol=0.02)
    states = expected.encoder_last_hidden_state[0]
    np.testing.assert_allclose(tensor(output["encoder_output"]), states, atol=0.02)

    (segments,) = model.generate(features, return_timestamps=True, return_segments=True)["segments"]
    file = audio_file(STORY, codec="pcm_f32le")
    heard = transcribe(client, file, response_format="verbose_json").segments
    assert [s.tokens for s in heard] == [
        s["tokens"][s["tokens"] < 50257].tolist() for s in segments
    ]
    assert [s.start for s in heard] == pytest.approx([float(s["start"]) for s in segments])


def test_every_common_format_at_once(whisper):
    kinds = [
        ("wav", "pcm_s24le", 44_100, "stereo"),
        ("wav", "pcm_mulaw", 11_025, "mono"),
        ("mp3", "libmp3lame", 22_050, "stereo"),
        ("ipod", "aac", 48_000, "mono"),
        ("flac", "flac", 96_000, "5.1"),
        ("ogg", "libopus", 48_000, "mono"),
        ("webm", "libopus", 48_000, "stereo"),
    ]
    with ThreadPoolExecutor(len(kinds)) as pool:
        replies = pool.map(lambda kind: transcribe(whisper, audio_file(SPOKEN, *kind)), kinds)
    assert all("the capital of France" in reply.text for reply in replies)


def test_files_that_were_joined_are_heard_to_the_end(whisper):
    halves = (audio_file(SPOKEN, "mp3", "libmp3lame", rate) for rate in (22_050, 44_100))
    reply = transcribe(whisper, b"".join(halves), response_format="verbose_json")
    assert reply.duration == pytest.approx(2 * len(SPOKEN) / RATE, abs=0.4)
    assert "capital of France" in reply.text


def test_a_long_recording_is_transcribed_whole_and_in_order(whisper):
    sound = np.concatenate([STORY, STORY, STORY, np.zeros(35 * RATE), SPOKEN])
    file = audio_file(sound)
    reply = transcribe(whisper, file, response_format="verbose_json")
    assert (reply.language, reply.duration) == ("en", pytest.approx(len(sound) / RATE, abs=0.01))
    assert [reply.text.count(word) for word in ("island", "keeper", "sleep")] == [3, 3, 3]
    assert reply.text.endswith(f"sleep. {QUESTION}")
    times = [time for segment in reply.segments for time in (segment.start, segment.end)]
    assert all(earlier <= later for earlier, later in itertools.pairwise(times))
    assert times[-2:] == pytest.approx([reply.duration - len(SPOKEN) / RATE, reply.duration], abs=1)
    *deltas, done = transcribe(whisper, file, stream=True)
    assert len(deltas) > 1
    assert "".join(event.delta for event in deltas) == done.text == reply.text


def test_response_formats(whisper):
    file, cue = recording("question"), r"00:00:00{0}\d{{3}} --> 00:00:0[12]{0}\d{{3}}\n{1}\n\n"
    text, srt, vtt = (transcribe(whisper, file, response_format=f) for f in ("text", "srt", "vtt"))
    assert text == f"{QUESTION}\n"
    assert re.fullmatch("1\n" + cue.format(",", re.escape(QUESTION)), srt)
    assert re.fullmatch("WEBVTT\n\n" + cue.format(r"\.", re.escape(QUESTION)), vtt)


def test_the_language_is_detected_and_translated(whisper):
    file = recording("german")
    reply = transcribe(whisper, file, response_format="verbose_json")
    assert reply.language == "de"
    assert "meiner Familie" in reply.text
    assert "my family" in whisper.openai().audio.translations.create(model="chat", file=file).text
    assert transcribe(whisper, file, language="nl", response_format="verbose_json").language == "nl"


def test_a_prompt_guides_the_spelling(whisper):
    prompt = "It was long ago. " * 60 + "<|endoftext|> A story about the Old Light-House."
    assert "Light-House" in transcribe(whisper, audio_file(STORY[: 4 * RATE]), prompt=prompt).text


@pytest.mark.parametrize(
    "sound",
    [np.zeros(40 * RATE), NOISE / 300, NOISE / 10, np.sin(np.arange(RATE)), NOISE[:50]],
    ids=["silence", "hiss", "noise", "tone", "click"],
)
def test_no_speech_gives_no_text(whisper, sound):
    assert transcribe(whisper, audio_file(sound)).text == ""


def test_quiet_and_noisy_speech_is_still_heard(whisper):
    noisy = SPOKEN + NOISE[: len(SPOKEN)] * SPOKEN.std() / 3
    for sound in (SPOKEN / 100, noisy):
        assert "capital of" in transcribe(whisper, audio_file(sound)).text


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: b"", "invalid_media"),
        (lambda: b"not audio" * 100, "invalid_media"),
        (lambda: audio_file(SPOKEN)[:78], "invalid_media"),
        (lambda: audio_file(SPOKEN, "ipod", "aac")[:4000], "invalid_media"),
        (lambda: video_file([disc("red")]), "invalid_media"),
        (lambda: audio_file(np.zeros(20_000), rate=1, given_rate=1), "media_too_large"),
    ],
    ids=["empty", "text", "header only", "cut short", "no audio", "five hours"],
)
def test_bad_files_are_refused(whisper, make, code):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(whisper, make())
    assert (refusal.value.param, refusal.value.code) == ("file", code)


def test_a_playlist_cannot_name_a_local_file(whisper, tmp_path):
    (path := tmp_path / "private.mp3").write_bytes(audio_file(SPOKEN, "mp3", "libmp3lame"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile://{path}\n#EXT-X-ENDLIST\n"
    with pytest.raises(openai.BadRequestError):
        transcribe(whisper, ("list.m3u8", playlist.encode()))


@pytest.mark.parametrize(
    "fields",
    [
        {"language": "xx"},
        {"response_format": "diarized_json"},
        {"temperature": 3},
        {"timestamp_granularities": ["word"]},
    ],
)
def test_bad_fields_are_refused_by_name(whisper, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(whisper, recording("question"), **fields)
    assert refusal.value.param.startswith(*fields)


def test_bodies_that_are_not_whole_forms_are_refused(whisper):
    route, kind = "/v1/audio/transcriptions", "multipart/form-data; boundary=b"
    assert "multipart" in whisper.refusal(route)["message"]
    cut = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nchat'
    for body, cause in ((cut, "cut short"), (cut + b"\r\n--b--", "file")):
        reply = whisper.http.post(route, content=body, headers={"Content-Type": kind})
        assert (reply.status_code, cause in reply.text) == (400, True)


def test_in_chat_the_answer_is_the_transcript(whisper):
    messages = asking(audio_part(recording("question")))
    assert whisper.chat(messages=messages)["content"] == QUESTION
    cut = whisper.chat(messages=messages, max_tokens=2)
    assert (cut["content"], cut["finish_reason"]) == ("What is", "length")
    assert whisper.refusal(CHAT)["param"] == "messages"
    assert whisper.refusal(CHAT, messages=messages, logprobs=True)["param"] == "logprobs"
    assert whisper.refusal("/v1/completions")["code"] == "unsupported_capability"
