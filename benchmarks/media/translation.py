"""T5 against transformers' generate. No input repeats, so no cache helps."""

from typing import Any

import transformers
from harness import CHAT, chat_body, compare, post, sentences, word_error_rate, worker

T5 = "google-t5/t5-small"
UNUSED = iter(sentences())


def agreement(replies: list[Any], expected: list[str]) -> None:
    texts = [reply["choices"][0]["message"]["content"] for reply in replies]
    same = sum(ours.split() == theirs.split() for ours, theirs in zip(texts, expected, strict=True))
    differing = word_error_rate(" ".join(expected), " ".join(texts))
    print(f"  {same} of {len(texts)} answers are the same; {differing:.1%} of words differ")


def translate(url: str, case: str, count: int, length: int, callers: int, beams: int) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.T5ForConditionalGeneration.from_pretrained(T5)

    def text() -> str:
        return "translate English to German: " + " ".join(next(UNUSED) for _ in range(length))

    def peer(number: int) -> list[str]:
        answers = []
        for start in range(0, count, callers):
            batch = tokenizer(
                rounds[number][start : start + callers], padding=True, return_tensors="pt"
            )
            ids = model.generate(**batch, max_new_tokens=200, num_beams=beams)
            answers += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return answers

    def ours(number: int) -> list[Any]:
        return post(
            url, [chat_body(given, 200, num_beams=beams) for given in rounds[number]], callers
        )

    rounds = [[text() for _ in range(count)] for _ in range(3)]
    agreement(*compare(f"T5, {case}", count, "texts/s", ours=ours, transformers=peer))


if __name__ == "__main__":
    with worker(T5) as address:
        translate(address + CHAT, "a sentence", 12, 1, 1, 1)
        translate(address + CHAT, "five sentences", 3, 5, 1, 1)
        translate(address + CHAT, "4 beams", 6, 1, 1, 4)
        translate(address + CHAT, "32 callers", 64, 1, 32, 1)
