"""The chat page, in Chromium."""

import json
import shutil
import threading

import pytest
from fastapi.responses import JSONResponse
from playwright.sync_api import expect, sync_playwright

from i2_hf.serving.settings import UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests.serving.harness import serving
from tests.serving.stand_in import DONE, chunk, standing_in

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium"),
    pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning"),
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """At the size of a small phone. It may call no other host, and no script may fail."""
    page, addresses, errors = browser.new_page(viewport={"width": 340, "height": 640}), [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert all(address.startswith(page.url) for address in addresses) and not errors
    page.close()


def enter(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def test_unlock_ask_and_mark_by_keyboard(page, trained, tmp_path):
    [answer], log = trained.answer("Who?"), TurnLog(tmp_path / "log.jsonl")
    with serving(trained, key="sesame", log=log, max_context=512) as client:
        page.goto(client.url)
        expect(page.get_by_label("API key")).to_be_focused()
        enter(page, "sesame")
        expect(page.get_by_label("Question")).to_be_focused()
        enter(page, "Who?")
        expect(page.get_by_text(f"Confidence {answer.confidence:.0%}")).to_be_visible()
        expect(page.locator(".answer")).to_have_text(answer.text)
        for key in ("Shift+Tab", "Shift+Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_label("Mark as wrong")).to_have_attribute("aria-pressed", "true")
    turn, feedback = map(json.loads, log.path.read_text().splitlines())
    assert (feedback["id"], feedback["correct"]) == (turn["id"], False)


def test_an_answer_streams_in_as_text_and_its_sentences_are_marked(page, sentence_model):
    passage, seen = "Fgh jkf. Hjk ghj.", threading.Event()
    start, rest = "🙂 <img src=x onerror=fail()> <b>Fgh</b> jkf.", f" Xyz {'z' * 90}. Hjk ghj."
    [answer] = sentence_model.inspect({"question": "<i>Who?</i>", "context": passage}, start + rest)
    with (
        standing_in() as upstream,
        serving(sentence_model, upstream=UpstreamSettings(upstream.url)) as client,
    ):
        upstream.stream(chunk({"content": start}), seen, chunk({"content": rest}, "stop"), DONE)
        page.goto(client.url)
        page.get_by_label("Model").select_option("small")
        page.get_by_text("Passage to answer from").click()
        page.get_by_label("Passage").fill(passage)
        page.get_by_label("Question").fill("<i>Who?</i>")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".answer")).to_have_text(start)
        seen.set()
        expect(page.locator(".sentence")).to_have_text([s.text for s in answer.sentences])
        expect(page.locator(".flagged")).to_have_text([s.text for s in answer.sentences if s.flagged])
        figures = page.locator(".sentence").evaluate_all("all => all.map(span => span.dataset.percent)")
        assert figures == [f"{s.confidence:.0%}" for s in answer.sentences]
        assert json.loads(upstream.body)["model"] == "small"
        assert page.locator("article :is(img, b, i)").count() == 0
        assert page.locator("html, main").evaluate_all("all => all.map(e => e.scrollWidth)") == [340, 340]

        page.get_by_label("Mark as right").click()
        expect(page.get_by_role("alert")).to_contain_text("keeps no log")
        upstream.reply = JSONResponse({"error": {"message": "Slow down"}}, 429)
        page.get_by_label("Question").focus()
        enter(page, "And then?")
        expect(page.get_by_role("alert")).to_have_text("Slow down")
        expect(page.get_by_label("Question")).to_have_value("And then?")

        upstream.stream(chunk({"content": "Slowly"}), stopped := threading.Event())
        page.keyboard.press("Enter")
        expect(page.get_by_text("Slowly")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.get_by_text("Stopped")).to_be_visible()
        stopped.set()
        assert len(json.loads(upstream.body)["messages"]) == 3
