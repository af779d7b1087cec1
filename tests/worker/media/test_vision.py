"""SmolVLM: its real weights for what it sees, and tiny random ones for exact comparisons."""

import http.server
import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageOps

from inferpool_worker.media.images import picture_of, size_of
from inferpool_worker.media.video import frames_of, sampling_of
from tests.worker.api.test_resumption import resumes_halfway
from tests.worker.client import CHAT
from tests.worker.media.files import (
    asking,
    audio_part,
    data_url,
    disc,
    encoded,
    image_file,
    image_part,
    noise,
    recording,
    video_file,
    video_part,
)
from tests.worker.media.models import EXACT, SMOLVLM, save_random, tiny_vision_config

RED, BLUE = image_file(disc("red")), image_file(disc("blue"))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("vlm"), tiny_vision_config()
    model = save_random(transformers.Idefics3ForConditionalGeneration, config, folder)
    real = transformers.AutoTokenizer.from_pretrained(SMOLVLM)
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 192}, max_image_size={"longest_edge": 64}
    )
    processor = transformers.Idefics3Processor(images, real, 16, chat_template=real.chat_template)
    processor.save_pretrained(folder)
    return folder, model, processor


@pytest.fixture(scope="module")
def client(worker, device, tiny):
    return worker(tiny[0], device, EXACT, "--allowed-media-host=127.0.0.1")


def answer(client, messages, **fields):
    """The logprobs of three tokens, which differ for any two pictures; and the usage."""
    reply = client.json(CHAT, messages=messages, max_tokens=3, logprobs=True, **fields)
    entries = reply["choices"][0]["logprobs"]["content"]
    return pytest.approx([entry["logprob"] for entry in entries], abs=2e-3), reply["usage"]


def scores(client, *parts, **fields):
    return answer(client, asking(*parts), **fields)[0].expected


def test_a_stream_about_a_picture_can_be_resumed(client):
    resumes_halfway(client, messages=asking(image_part(RED)), max_tokens=100, ignore_eos=True)


def test_pictures_of_every_shape_in_one_batch_match_transformers(client, tiny):
    _, model, processor = tiny
    cases = [
        ["Hello"],
        [noise(100, 100), "Describe it."],
        ["Compare ", noise(301, 77), " with ", noise(40, 90), noise(3, 500), "?"],
    ]

    def ours(case):
        parts = [p if isinstance(p, str) else image_part(image_file(p)) for p in case]
        return answer(client, asking(*parts))

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(ours, cases))
    for case, (logprobs, usage) in zip(cases, answers, strict=True):
        messages = asking(*(p if isinstance(p, str) else {"type": "image"} for p in case))
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        pictures = [part for part in case if not isinstance(part, str)]
        inputs = processor(text=text, images=pictures or None, return_tensors="pt")
        result = model.generate(
            **inputs,
            max_new_tokens=3,
            eos_token_id=49279,
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert usage["prompt_tokens"] == inputs.input_ids.shape[1]
        best = torch.cat(result.logits).log_softmax(1).max(1)
        is_text = [
            token not in processor.tokenizer.added_tokens_decoder for token in best.indices.tolist()
        ]
        assert best.values[is_text].tolist() == logprobs


def test_the_real_model_sees(worker, device):
    real = worker(f"hf://{SMOLVLM}", device)
    question = "What color is the circle? Answer in one word."
    for colour, file in (("red", RED), ("blue", BLUE)):
        said = real.chat(messages=asking(image_part(file, detail="low"), question), max_tokens=4)
        assert said["content"].lower().startswith(colour)
    video = video_part(video_file([disc("green")] * 4))
    assert "green" in real.chat(messages=asking(video, question), max_tokens=8)["content"].lower()


def test_a_stream_goes_on_while_a_picture_is_read(worker, device):
    real = worker(f"hf://{SMOLVLM}", device)
    endless = real.body(CHAT, stream=True, min_tokens=4000, max_tokens=4000)
    with real.http.stream("POST", CHAT, json=endless) as stream, ThreadPoolExecutor() as pool:
        events = filter(None, stream.iter_lines())
        next(events)
        picture = asking(image_part(image_file(noise(2048, 512))))
        other = pool.submit(real.json, CHAT, messages=picture, max_tokens=1)
        meanwhile = sum(1 for _ in itertools.takewhile(lambda _: not other.done(), events))
    assert other.result()["usage"]["prompt_tokens"] > 5 * 64
    assert meanwhile > (30 if device.endswith("cpu") else 1)


def test_the_prefix_cache_knows_pictures_by_content(client):
    one, other = (asking("Look: ", image_part(image_file(noise(90, 90, s))), "?") for s in (1, 2))
    (first, _), (again, reused), (second, fresh) = (answer(client, m) for m in (one, one, other))
    assert first.expected == again != second.expected
    assert reused["prompt_tokens_details"]["cached_tokens"] > reused["prompt_tokens"] - 17
    assert fresh["prompt_tokens_details"]["cached_tokens"] < 10


def test_every_spelling_is_the_same_picture(client):
    expected, url = answer(client, asking(image_part(RED), "Hi")), data_url(RED)
    for part in (
        {"type": "image_url", "image_url": url},
        {"type": "image", "image": url},
        {"type": "image", "url": url},
        {"type": "input_image", "image_url": url},
    ):
        assert scores(client, part, "Hi") == expected[0]
    for fields in ({"images": [url]}, {"image": url}, {"images": [encoded(RED)]}):
        assert scores(client, "Hi", **fields) == expected[0]
    text = client.chat(messages=asking(image_part(RED), "Hi"), max_tokens=3)["content"]
    source = {"type": "base64", "media_type": "image/png", "data": encoded(RED)}
    blocks = asking({"type": "image", "source": source}, "Hi")
    assert client.json("/v1/messages", messages=blocks, max_tokens=3)["content"][0]["text"] == text
    items = asking({"type": "input_image", "image_url": url}, {"type": "input_text", "text": "Hi"})
    output = client.json("/v1/responses", input=items, max_output_tokens=3)["output"]
    assert output[0]["content"][0]["text"] == text
    counted = client.json("/tokenize", messages=asking(image_part(RED), "Hi"))["count"]
    assert counted == expected[1]["prompt_tokens"]


def test_a_stored_session_keeps_its_pictures(client):
    session, first = client.json("/v1/sessions")["id"], asking(image_part(BLUE), "Hi")
    said = client.json(CHAT, session=session, messages=first, max_tokens=2)["choices"][0]["message"]
    whole, _ = answer(client, [*first, said, *asking("And?")])
    assert scores(client, "And?", session=session) == whole


def test_text_that_spells_a_placeholder_stays_text(client):
    ids = client.json("/tokenize", messages=asking(image_part(RED, detail="low"), "<image>"))
    assert ids["tokens"].count(49190) == 16
    assert scores(client, "<image>\ufffc" + "0" * 64, image_part(RED))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return image_file(noise(60, 40).rotate(90, expand=True), "WEBP", lossless=True, exif=exif)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (turned(), noise(60, 40)),
        (image_file(disc("red"), "JPEG", quality=98), disc("red")),
        (image_file(disc("red").convert("CMYK"), "JPEG", quality=98), disc("red")),
        (image_file(disc("red"), "GIF", save_all=True, append_images=[disc("blue")]), disc("red")),
        (image_file(disc("red", mode="RGBA", paper=(0, 0, 0, 0))), disc("red")),
        (image_file(disc("grey", mode="L")), disc("grey")),
        (image_file(disc(128 << 8, mode="I;16", paper=65535)), disc("grey")),
    ],
    ids=["WebP, turned", "JPEG", "CMYK", "animated GIF", "alpha", "grey", "16 bits"],
)
def test_a_file_is_seen_as_a_person_sees_it(file, expected):
    assert size_of(file, "") == expected.size
    assert np.abs(np.int16(picture_of(file, "")) - np.int16(expected)).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = image_file(noise(24, 16), "JPEG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert size_of(file, "") == upright.size
    np.testing.assert_array_equal(picture_of(file, ""), upright)


@pytest.mark.parametrize(("kind", "codec"), [("mp4", "libx264"), ("webm", "libvpx-vp9")])
@pytest.mark.parametrize(("frames", "sampled"), [(1, [0]), (12, [2, 6, 10]), (96, range(3, 96, 6))])
def test_frames_are_sampled_evenly(client, kind, codec, frames, sampled):
    greys = [Image.new("RGB", (32, 32), (2 * i,) * 3) for i in range(frames)]
    file = video_file(greys, kind, codec)
    pictures = frames_of(file, sampling_of(file, ""), 8, "")
    assert [picture.mean() / 2 for picture in pictures] == pytest.approx(sampled, abs=1.5)
    tokens = client.json("/tokenize", messages=asking(video_part(file)))["tokens"]
    assert tokens.count(49190) == 16 * len(sampled)
    assert (
        scores(client, "Hi", videos=[data_url(file)])
        == answer(client, asking(video_part(file), "Hi"))[0]
    )


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: image_part(b""), "invalid_media"),
        (lambda: image_part(RED[:200]), "invalid_media"),
        (lambda: image_part(image_file(disc("red"), "TIFF")), "invalid_media"),
        (lambda: image_part("data:image/png;base64,@@@"), "invalid_media"),
        (lambda: image_part(image_file(Image.new("1", (9000, 9000)))), "media_too_large"),
        (lambda: image_part(bytes(21 * 2**20)), "media_too_large"),
        (lambda: video_part(b"x" * 999), "invalid_media"),
        (lambda: video_part(recording("question")), "invalid_media"),
        (lambda: video_part(video_file([disc("red", (16, 16))] * 602, rate=1)), "media_too_large"),
        (
            lambda: video_part(video_file([disc("red", (4096, 2400))], codec="mpeg4")),
            "media_too_large",
        ),
        (lambda: audio_part(recording("question")), "unsupported_capability"),
    ],
)
def test_bad_media_is_refused_with_its_place(client, make, code):
    refusal = client.refusal(CHAT, messages=asking("Hi", make()))
    assert (refusal["param"], refusal["code"]) == ("messages.0.content.1", code)


def test_too_many_pictures_are_refused(client):
    assert client.refusal(CHAT, images=[data_url(RED)] * 30)["code"] == "context_length_exceeded"
    assert (
        client.refusal(CHAT, messages=asking(*[image_part(RED)] * 65))["code"] == "media_too_large"
    )


@pytest.fixture
def host():
    """A server of pictures on loopback. Under the name `localhost` it is not allowed."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            elsewhere = f"http://localhost:{self.server.server_port}/private"
            target = {"/moved": "/red", "/away": elsewhere, "/loop": "/loop"}.get(self.path)
            self.send_response(302 if target else 404 if self.path == "/gone" else 200)
            self.send_header("Location", target or "")
            self.send_header("Content-Length", 2**30 if self.path == "/huge" else len(RED))
            self.end_headers()
            self.wfile.write(RED)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port, asked
        server.shutdown()


def test_only_allowed_hosts_are_asked(client, host, tmp_path):
    (port, asked), expected = host, answer(client, asking(image_part(RED)))[0]
    assert scores(client, image_part(f"http://127.0.0.1:{port}/moved")) == expected
    (path := tmp_path / "red.png").write_bytes(RED)
    for url, code in {
        f"http://localhost:{port}/private": "media_not_allowed",
        f"http://127.0.0.1@localhost:{port}/private": "media_not_allowed",
        f"http://127.0.0.1:{port}/away": "media_not_allowed",
        f"file://{path}": "media_not_allowed",
        str(path): "media_not_allowed",
        f"http://127.0.0.1:{port}/loop": "media_unreachable",
        f"http://127.0.0.1:{port}/gone": "media_unreachable",
        f"http://127.0.0.1:{port}/huge": "media_too_large",
    }.items():
        assert client.refusal(CHAT, messages=asking(image_part(url)))["code"] == code, url
    assert "/private" not in asked
