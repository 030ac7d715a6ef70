"""The chat page in Chromium, in front of the real server."""

import json
import threading

import pytest
from fastapi.responses import JSONResponse
from playwright.sync_api import expect

from i2_hf.serving.settings import GateSettings, UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.browser import PHONE, enter, widths
from tests.serving.harness import serving
from tests.serving.stand_in import DONE, chunk, standing_in

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
PASSAGE = "Fgh jkf. Hjk ghj."


@pytest.fixture(scope="module")
def proxy(sentence_model):
    with (
        standing_in() as upstream,
        serving(sentence_model, upstream=UpstreamSettings(upstream.url), max_context=512) as client,
    ):
        yield client.url, upstream


@pytest.fixture
def upstream(page, proxy):
    """The stand-in behind a grounding probe, whose page is open."""
    page.goto(proxy[0])
    expect(page.get_by_label("Model")).to_have_value("big")
    return proxy[1]


def sent(upstream):
    return [message["content"] for message in json.loads(upstream.body)["messages"]]


def test_unlock_ask_mark_and_take_the_mark_back_by_keyboard(page, trained, tmp_path):
    [answer], log = trained.answer("Who?"), TurnLog(tmp_path / "log.jsonl")
    with serving(trained, key="sesame", log=log, max_context=512) as client:
        page.goto(client.url)
        expect(page.get_by_label("API key")).to_be_focused()
        enter(page, "barley")
        expect(page.get_by_role("alert")).to_contain_text("Your key was refused")
        enter(page, "sesame")
        expect(page.get_by_label("Question")).to_be_focused()
        expect(page.get_by_text("stores your questions, passages")).to_be_visible()
        enter(page, "Who?")
        said = f"Confidence {answer.confidence:.0%} that the whole answer is right"
        expect(page.locator(".result")).to_have_text(said)
        expect(page.locator(".answer")).to_have_text(answer.text)
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Shift+Tab")
        for pressed in ("true", "false"):
            page.keyboard.press("Enter")
            expect(page.get_by_label("Mark as wrong")).to_have_attribute("aria-pressed", pressed)
        assert "sesame" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    turn, *marks = map(json.loads, log.path.read_text().splitlines())
    assert [(mark["id"], mark["correct"]) for mark in marks] == [(turn["id"], False), (turn["id"], None)]


def test_an_answer_streams_in_is_shaded_and_outlasts_a_reload(page, upstream, sentence_model):
    seen = threading.Event()
    start, rest = "🙂 <img src=x onerror=fail()> <b>Fgh</b> jkf.", f" Xyz {'z' * 90}. Hjk ghj."
    [answer] = sentence_model.inspect({"question": "<i>Who?</i>", "context": PASSAGE}, start + rest)
    upstream.stream(chunk({"content": start}), seen, chunk({"content": rest}, "stop"), DONE)
    expect(page.locator("#welcome")).to_contain_text("supported by the passage")
    page.get_by_label("Model").select_option("small")
    page.get_by_label("Passage").fill(PASSAGE)
    page.get_by_label("Question").fill("<i>Who?</i>")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".answer")).to_have_text(start)
    seen.set()
    expect(page.locator(".result")).to_contain_text("is supported by the passage")
    assert json.loads(upstream.body)["model"] == "small"

    page.get_by_label("Passage").fill("Another passage.")
    page.get_by_label("Question").fill("A draft")
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("small")
    expect(page.get_by_label("Passage")).to_have_value("Another passage.")
    expect(page.get_by_label("Question")).to_have_value("A draft")
    expect(page.locator(".sentence")).to_have_text([s.text for s in answer.sentences])
    expect(page.locator(".flagged")).to_have_text([s.text for s in answer.sentences if s.flagged])
    figures = page.locator(".sentence").evaluate_all("all => all.map(span => span.dataset.percent)")
    assert figures == [f"{s.confidence:.0%}" for s in answer.sentences]
    expect(page.get_by_text(f"Checked against the passage “{PASSAGE}”")).to_be_visible()
    expect(page.get_by_text("stronger the shade")).to_be_visible()
    expect(page.get_by_label("Mark as right")).to_be_hidden()
    expect(page.get_by_text("stores your questions")).to_be_hidden()
    assert page.locator("article :is(img, b, i)").count() == 0
    assert widths(page) == {PHONE}

    page.get_by_role("button", name="New chat").click()
    page.reload()
    expect(page.locator("#welcome")).to_be_visible()


def test_a_double_click_sends_once_and_a_stopped_answer_is_sent_as_it_is_shown(page, upstream):
    upstream.stream(chunk({"content": "Slowly"}), stopped := threading.Event())
    page.get_by_label("Question").fill("Who?")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".answer")).to_have_text(["Slowly"])
    page.get_by_role("button", name="Stop").focus()
    page.keyboard.press("Escape")
    expect(page.get_by_text("Stopped")).to_be_visible()
    stopped.set()

    upstream.stream(chunk({"content": "it goes"}, "length"), DONE)
    page.get_by_label("Question").focus()
    enter(page, "Go on")
    expect(page.get_by_text("This answer was cut off")).to_be_visible()
    expect(page.get_by_text("no passage to check this answer against. Paste one")).to_be_visible()
    assert sent(upstream) == ["Who?", "Slowly", "Go on"]

    upstream.stream(chunk({"role": "assistant"}), stopped := threading.Event())
    enter(page, "More")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Question")).to_have_value("More")
    expect(page.locator(".question")).to_have_text(["Who?", "Go on"])
    stopped.set()


def test_a_connection_that_breaks_keeps_the_question_and_the_draft(page, upstream):
    upstream.stream(chunk({"content": "Half"}), typed := threading.Event())
    enter(page, "Who?")
    expect(page.locator(".answer")).to_have_text("Half")
    page.keyboard.insert_text("A draft")
    typed.set()
    expect(page.get_by_role("alert")).to_contain_text("before the answer was finished")

    upstream.stream(chunk({"content": "Whole."}, "stop"), DONE)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".answer")).to_have_text(["Whole."])
    expect(page.get_by_label("Question")).to_have_value("A draft")
    assert sent(upstream) == ["Who?"]


def test_the_upstreams_errors_are_explained_and_a_new_chat_clears_them(page, upstream):
    address = f"https://models.example/{'a' * 200}"
    for status, message, words in [
        (401, "Bad key", "this server's own key, not yours"),
        (400, "The maximum context length is 9. Lower max_tokens.", "The chat is too long"),
        (500, "Restart with --jinja.", "could not answer. Try again"),
        (500, f"See {address}", address),
    ]:
        upstream.reply = JSONResponse({"error": {"message": message}}, status)
        enter(page, f"Question {status}")
        expect(page.get_by_role("alert").last).to_contain_text(words)
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(page.locator(".notes").last).to_contain_text("left out of the chat")
        assert sent(upstream) == [f"Question {status}"]
    assert widths(page) == {PHONE}
    page.get_by_role("button", name="Edit").first.click()
    expect(page.get_by_label("Question")).to_have_value("Question 401")
    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_page_says_what_the_real_gate_held_back(page, sentence_model):
    [row] = tiny.rag_rows(1, start=500)
    [asked] = tiny.rag_questions([row])
    [answer] = sentence_model.inspect(asked, row["response"])
    with (
        standing_in() as upstream,
        serving(sentence_model, upstream=UpstreamSettings(upstream.url), gate=GateSettings("omit")) as client,
    ):
        upstream.stream(chunk({"content": row["response"]}, "stop"), DONE)
        page.goto(client.url)
        page.get_by_label("Passage").fill(asked["context"])
        page.get_by_label("Question").focus()
        enter(page, asked["question"])
        expect(page.locator(".held-back li")).to_contain_text("the passage may not support it")
        expect(page.locator(".sentence")).to_have_text([s.text for s in answer.sentences if not s.flagged])
