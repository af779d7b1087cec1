"""SmolVLM against transformers' generate. No picture repeats, so no cache helps."""

import base64
import functools
import io
import itertools
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import transformers
from harness import CHAT, chat_body, compare, post, worker
from PIL import Image, ImageDraw

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = {"type": "text", "text": "Describe the image."}


def picture(colour: str) -> bytes:
    image, file = Image.new("RGB", (640, 480), "white"), io.BytesIO()
    ImageDraw.Draw(image).circle((300, 240), 150, colour)
    image.save(file, "PNG")
    return file.getvalue()


def about(colour: str, detail: str) -> dict[str, Any]:
    place = {"url": "data:;base64," + base64.b64encode(picture(colour)).decode(), "detail": detail}
    return chat_body([{"type": "image_url", "image_url": place}, QUESTION], 32, min_tokens=32)


def describe(url: str, case: str, detail: str, colours: list[str]) -> None:
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    load = transformers.AutoModelForImageTextToText.from_pretrained
    models = {"fp32": load(SMOLVLM, dtype="float32"), "bf16": load(SMOLVLM, dtype="bfloat16")}
    messages = [{"role": "user", "content": [{"type": "image"}, QUESTION]}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    answers: dict[str, list[str]] = {"ours": [], "fp32": [], "bf16": []}

    def inputs(colour: str, answer: str = "") -> Any:
        images, splits = [Image.open(io.BytesIO(picture(colour)))], detail != "low"
        return processor(images, prompt + answer, do_image_splitting=splits, return_tensors="pt")

    def ours(number: int) -> None:
        (reply,) = post(url, [about(colours[number], detail)])
        answers["ours"].append(" " + reply["choices"][0]["message"]["content"])

    def peer(name: str, number: int) -> None:
        ids = models[name].generate(**inputs(colours[number]), min_new_tokens=32, max_new_tokens=32)
        answers[name].append(processor.decode(ids[0, -32:]))

    @torch.inference_mode()
    def likeliest(colour: str, answer: str) -> Any:
        given = inputs(colour, answer)
        logits = models["fp32"](**given).logits[0, -33:-1]
        logits[:, processor.tokenizer.eos_token_id] = -torch.inf
        return logits.argmax(1) == given.input_ids[0, -32:]

    peers = {name: functools.partial(peer, name) for name in models}
    compare(f"SmolVLM, {case}", 60, "pictures/min", len(colours), ours=ours, **peers)
    for name in answers if detail == "low" else ():
        share = torch.cat(list(map(likeliest, colours, answers[name]))).float().mean()
        print(f"  {name}: {share:.1%} of the tokens are fp32's first choice")


def pauses(url: str) -> None:
    """Of a running stream, while another request's 13 tiles are read."""
    story = json.dumps(chat_body("Tell a story.", 4000, model="m", stream=True, min_tokens=4000))
    with urllib.request.urlopen(url, story.encode()) as stream, ThreadPoolExecutor() as pool:
        other, times = pool.submit(post, url, [about("black", "auto")]), []
        while not other.done() and (line := stream.readline()):
            times += [time.perf_counter()] * line.startswith(b"data:")
    gaps = sorted(1000 * (later - earlier) for earlier, later in itertools.pairwise(times))
    print(
        f"a stream beside a picture: median gap {gaps[len(gaps) // 2]:.0f} ms, worst {gaps[-1]:.0f}"
    )


if __name__ == "__main__":
    with worker(SMOLVLM) as address:
        describe(address + CHAT, "1 tile", "low", ["red", "green", "blue", "orange", "purple"])
        describe(address + CHAT, "13 tiles", "auto", ["red", "green"])
        pauses(address + CHAT)
