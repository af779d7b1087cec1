"""The page at /ui in headless Chromium. UI_SCREENSHOTS names a folder for pictures of it."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.product.examples import CAN_SPEAK
from tests.worker.media.files import disc, recording

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser, product, request):
    """Fails the test on a script's error, a breach of the policy, or a request to elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 860}), []
    own = (product.url, "data:", "blob:")
    page.on("pageerror", faults.append)
    page.on("console", lambda m: "Failed to load resource" in m.text or faults.append(m.text))
    page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
    page.goto(product.url)
    yield page
    if folder := os.environ.get("UI_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"))
    page.close()
    assert not faults


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Use key").click()


@pytest.fixture
def admin(page, keys):
    sign_in(page, keys["admin"])
    return page


def send(page, text="", file=None, *, model=None, task=None):
    """Returns the answer's turn, once it is complete."""
    for label, choice in (("Model", model), ("Task", task)):
        if choice:
            page.get_by_label(label).select_option(choice)
    before = page.locator(".answer").count()
    if file:
        page.get_by_label("Attachment").set_input_files(file)
    page.get_by_label("Text").fill(text)
    page.get_by_label("Text").press("Enter")
    answer = page.locator(".answer.done").nth(before)
    answer.wait_for(timeout=120_000)
    return answer


def with_fields(page, **fields):
    """Adds to what the page sends, so that answers are short and always the same."""
    page.route(
        "**/v1/chat/completions",
        lambda route: route.continue_(post_data=json.dumps(route.request.post_data_json | fields)),
    )


def test_a_key_is_asked_for_and_shows_only_what_its_tenant_may_use(page, keys):
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("the API key is unknown")
    expect(page.locator("main")).to_be_hidden()
    sign_in(page, keys["helpdesk"])
    page.reload()
    expect(page.locator("#pools tr")).to_have_text(["sharedServingsharedchatstreaming00"])
    expect(page.locator("#workers tr")).to_have_count(1)
    expect(page.locator("#model option")).to_have_text(["shared"])
    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_conversation_moves_to_the_vision_pool_and_says_why(admin):
    with_fields(admin, temperature=0, max_tokens=12)
    first = send(admin, "What is the capital of France?", model="assistant")
    expect(first.locator(".said")).to_contain_text("Paris")
    expect(first.locator(".why")).to_contain_text("of text after")
    expect(first.locator(".why")).to_contain_text("fewest capabilities to spare")

    disc("red").save(file := io.BytesIO(), "png")
    picture = {"name": "disc.png", "mimeType": "image/png", "buffer": file.getvalue()}
    with admin.expect_request(lambda r: r.url.endswith("/explain/v1/chat/completions")) as sent:
        second = send(admin, "What colour is the circle?", picture)
    assert len(sent.value.post_data_json["messages"]) == 3
    expect(second.locator(".said")).to_contain_text("red", ignore_case=True)
    expect(second.locator(".why")).to_contain_text("of vision after")
    expect(second.locator(".why")).to_contain_text("Not text: it lacks image_input")
    expect(admin.get_by_alt_text("disc.png")).to_have_js_property("naturalWidth", 160)


def test_what_a_model_or_a_user_writes_stays_text(admin):
    # The schema leaves the model nothing else to say.
    markup = MARKUP.replace('"', "'")
    schema = {"name": "markup", "schema": {"const": markup}}
    with_fields(admin, response_format={"type": "json_schema", "json_schema": schema})
    answer = send(admin, MARKUP, model="smol")
    expect(answer.locator(".said")).to_contain_text(markup)
    expect(admin.locator(".question")).to_have_text(MARKUP)
    expect(admin.locator(".question p *, .said *")).to_have_count(0)
    expect(admin).to_have_title("inferpool")


@pytest.mark.skipif(not CAN_SPEAK, reason="speech needs the program espeak-ng")
def test_hearing_and_speaking(admin):
    sound = {"name": "question.opus", "mimeType": "audio/ogg", "buffer": recording("question")}
    heard = send(admin, file=sound, model="voice", task="Transcribe")
    expect(heard.locator(".said")).to_contain_text("capital of France")
    spoken = send(admin, "Good morning.", task="Speak")

    with_fields(admin, temperature=0, max_tokens=12)
    admin.get_by_label("Task").select_option("Chat")
    admin.get_by_label("Answer aloud").check()
    answer = send(admin, file=sound)
    expect(answer.locator(".said")).to_contain_text("Paris")
    for turn in (spoken, answer):
        expect(turn.locator("audio")).to_have_js_property("readyState", 4)


def test_retrieval_and_the_plots_that_follow_it(admin):
    expect(admin.locator("figure")).to_have_count(4)
    expect(send(admin, "Hello", model="embed")).to_contain_text("384 dimensions")
    expect(admin.get_by_label("Attachment")).to_be_hidden()
    ranked = send(admin, "pets\ntax law\na cat is a pet", model="on-demand")
    assert ranked.locator(".said").inner_text().splitlines()[0].endswith("a cat is a pet")
    expect(admin.locator("figure", has_text="first byte").locator("output")).to_contain_text("s")
    expect(admin.locator("figure", has_text="Replies").locator("output")).not_to_have_text("0")


def test_a_refusal_a_stop_and_a_lost_router_are_shown(admin):
    expect(send(admin, "word " * 600, model="embed").locator(".bad")).to_contain_text("400")

    with_fields(admin, min_tokens=500)
    admin.get_by_label("Model").select_option("smol")
    admin.get_by_label("Text").fill("Tell a story.")
    admin.get_by_role("button", name="Send").click()
    expect(admin.locator(".said")).not_to_be_empty()
    admin.get_by_role("button", name="Stop").click()
    expect(admin.locator(".answer.done")).to_contain_text("Stopped.")

    admin.route("**/pools", lambda route: route.abort())
    expect(admin.get_by_role("alert")).to_contain_text("does not answer")
    admin.unroute("**/pools")
    expect(admin.get_by_role("alert")).to_be_hidden()


def test_it_fits_a_phone(admin):
    admin.set_viewport_size({"width": 390, "height": 800})
    admin.emulate_media(color_scheme="dark")
    expect(admin.locator("#pools")).to_contain_text("vision")
    assert admin.evaluate("document.documentElement.scrollWidth") == 390
