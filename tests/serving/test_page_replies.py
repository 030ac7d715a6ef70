"""How the chat page shows each kind of reply. The tests answer its requests themselves."""

import json
import re
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import i2_hf.serving
from i2_hf.claims.sentences import split_sentences
from i2_hf.probe import caveats
from i2_hf.serving.server import in_background
from tests.browser import PHONE, enter, widths
from tests.serving.stand_in import DONE, chunk, event

FOLDER = Path(i2_hf.serving.__file__).with_name("page")
MARKDOWN = """\
## Fares 🙂

The ferry **began in _1974_.** It costs `a*b*c` or \\*5\\*. See [the **list**](https://fares.example/a_(b)).

1. Buy a ticket. Keep it.
   - In *cash*
   - By ~~cheque~~ card
2. Board

> It is ***often*** late.

---

| Day | Fare |
|:--|--:|
| Monday \\| Friday | $4 |
|  | `x` |

```python
if late:
    wait(**hours)
```
"""


@pytest.fixture(scope="module")
def url():
    """With no content security policy, so that the page must be safe by itself."""
    app = FastAPI()
    app.get("/")(lambda: FileResponse(FOLDER / "index.html"))
    app.get("/v1/about")(lambda: {"targets": ["truth", "support"], "log": True, "gate": "omit"})
    app.get("/v1/models")(lambda: {"data": [{"id": "big"}]})
    app.mount("/page", StaticFiles(directory=FOLDER))
    with in_background(app) as url:
        yield url


@pytest.fixture
def ask(page, url):
    """Asks a question that gets the given reply, and returns its turn on the page."""

    def ask(text, *deltas, **fields):
        reply(page, text, *deltas, **fields)
        enter(page, "Who?")
        expect(page.locator(".result").last).to_be_visible()
        return page.locator("article").last

    page.goto(url)
    expect(page.get_by_label("Model")).to_be_visible()
    return ask


def reply(page, text, *deltas, **fields):
    usual = {"confidence": 0.5, "abstained": False, "target": "support", "warnings": [], "warning_codes": []}
    last = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"} | usual | fields])
    body = b"".join([chunk({"content": text}), *map(chunk, deltas), last, DONE])
    page.route("**/chat/completions", lambda route: route.fulfill(body=body))


def sentences_of(text):
    return [
        {"start": start, "end": end, "confidence": number / 100, "flagged": number % 2 == 0}
        for number, (start, end) in enumerate(split_sentences(text))
    ]


def field(path, value, confidence):
    return {"path": path, "value": value, "confidence": confidence, "flagged": confidence < 0.5}


def outline(html):
    """The words and the tags that carry meaning."""
    plain = re.sub(r"</?(span|div|p|thead|tbody)\b[^>]*>", "", html)
    bare = re.sub(r"<(/?\w+)[^>]*>", r"<\1>", plain)
    return "".join(
        bare.replace("<strong><em>", "<em><strong>").replace("</em></strong>", "</strong></em>").split()
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_markdown_is_rendered_and_each_sentence_keeps_its_shade(page, ask, line_end):
    text = MARKDOWN.replace("\n", line_end)
    sentences = sentences_of(text)
    answer = ask(text, sentences=sentences).locator(".answer")
    assert outline(answer.inner_html()) == outline(MarkdownIt("js-default").render(MARKDOWN))
    assert answer.locator("pre").inner_text() == "if late:\n    wait(**hours)"
    assert answer.locator("a").get_attribute("href") == "https://fares.example/a_(b)"

    figures = answer.locator("[data-percent]").evaluate_all("all => all.map(span => span.dataset.percent)")
    assert figures == [f"{number}%" for number in range(len(sentences))]
    assert (
        "".join(answer.locator("[style='--confidence: 0.01;']").all_inner_texts())
        == "The ferry began in 1974."
    )
    assert answer.locator("td").first.locator(".sentence").all_inner_texts() == ["Monday ", "|", " Friday"]
    assert widths(page) == {PHONE}


def test_markup_runs_nothing_loads_nothing_and_loses_no_text(page, ask):
    as_text = [
        "<script>fail()</script><img src=x onerror=fail()><style>*{display:none}</style>",
        "[a](javascript:fail()) ![b](data:image/png;base64,AA) [c](/v1/models)",
        "2*3*4 and 2**3 + 4**2 and snake_case_name",
        "1974. It began",
        "``` It sank in 1980.",
        "*a " * 2000 + "`",
    ]
    answer = ask(
        "\n\n".join([*as_text, "![A map](https://maps.example/a.png)", ">" * 5000 + " Deep"])
    ).locator(".answer")
    assert answer.locator("> p").all_inner_texts() == [*as_text, "A map"]
    assert answer.locator("script, img, style").count() == 0
    assert answer.locator("a").get_attribute("rel") == "noopener noreferrer"
    expect(answer).to_contain_text("Deep")


def test_tool_calls_are_shown_checked_or_not(page, ask):
    order = 2**63 + 1
    fields = [field("/order", order, 0.97), field("/to~1from/0", "<b>Orla</b>", 0.04)]
    arguments = {"order": order, "to/from": ["<b>Orla</b>"]}
    call = {"name": "refund", "arguments": arguments, "confidence": 0.04, "flagged": True, "fields": fields}
    written = [{"name": "refund", "arguments": '{"order"'}, {"arguments": ": 7}"}]
    deltas = [{"tool_calls": [{"index": 0, "function": part}]} for part in written]

    turn = ask("", *deltas, tool_calls=[call])
    expect(turn.get_by_role("heading")).to_have_text("Tool call refund 4% doubtful")
    expect(turn.locator(".result")).to_contain_text("is supported by the chat")
    cells = ["order", str(order), "97%", "to/from › 0", "<b>Orla</b>", "4% doubtful"]
    expect(turn.get_by_role("cell")).to_have_text(cells)
    assert widths(page) == {PHONE}

    with page.expect_request("**/chat/completions") as request:
        turn = ask("", *deltas, confidence=None, warning_codes=["tool_call"])
    expect(turn.get_by_role("heading")).to_have_text("Tool call refund not checked")
    assert json.loads(turn.locator("pre").inner_text()) == {"order": 7}
    assert f'refund({{"order":{order}' in request.value.post_data_json["messages"][1]["content"]


def test_a_json_answer_stays_as_it_is_above_its_fields(ask):
    text = '{"total": 40,\n  "note": "*paid*", "due": null}'
    turn = ask(
        text,
        fields=[field("/total", 40, 0) | {"error": "40 is too large"}, field("/due", None, 0.9)],
        target="truth",
    )
    assert turn.locator(".answer pre").inner_text() == text
    expect(turn.get_by_role("cell")).to_have_text(["total", "40", "0% invalid", "due", "null", "90%"])
    expect(turn).to_contain_text("Check what is underlined: it may be wrong.")
    assert "passage" not in turn.inner_text()


def test_what_the_gate_held_back_is_listed_with_its_reason(page, ask):
    expect(page.locator("#welcome")).to_contain_text("held back")
    held = [
        {"kind": "sentence", "at": 11, "name": None, "confidence": 0.08, "reason": "flagged"},
        {"kind": "tool_call", "at": 20, "name": "refund", "confidence": None, "reason": "unchecked"},
    ]
    expect(ask("🙂 It began. It runs.", held_back=held).locator(".held-back li")).to_have_text(
        [
            "A sentence after “🙂 It began.” was held back, "
            "because the chat may not support it (confidence 8%).",
            "A call to refund was held back, because it could not be checked.",
        ]
    )
    expect(page.get_by_label("Mark as right")).to_be_visible()
    whole = held[0] | {"kind": "answer", "at": 0}
    turn = ask("Sorry.", confidence=None, held_back=[whole], warning_codes=["held_back"])
    expect(turn.get_by_label("Mark as right")).to_be_hidden()
    turn = ask("", confidence=None, held_back=[whole])
    expect(turn).to_contain_text("An answer was held back")
    expect(turn.locator(".answer")).to_have_text("(No answer.)")


def test_on_a_small_screen_the_answer_and_its_confidence_stay_in_sight(page, ask):
    page.set_viewport_size({"width": PHONE, "height": 460})
    page.get_by_label("Passage").fill("The ferry began in 1974. " * 20)
    page.get_by_label("Question").focus()
    turn = ask("It began.", sentences=sentences_of("It began."))
    expect(turn.locator(".answer")).to_be_in_viewport(ratio=0.95)
    expect(turn.locator(".result")).to_be_in_viewport(ratio=0.95)


def test_no_warning_speaks_of_a_flag_or_a_command(ask):
    found = [value for value in vars(caveats).values() if isinstance(value, caveats.Caveat)]
    codes, texts = [caveat.code for caveat in found], list(map(str, found))
    turn = ask(
        "So.", warning_codes=[*codes, "new", "newer"], warnings=[*texts, "Pass --force.", "It is late."]
    )
    notes = turn.locator(".notes").inner_text()
    assert not re.search(r"`|--|_|i2-hf|probe|calibrat", notes)
    assert "cut off" in notes and "It is late." in notes


def test_a_server_that_is_down_is_asked_again(page, url):
    page.route("**/v1/models", lambda route: route.fulfill(status=503))
    page.route("**/chat/completions", lambda route: route.abort())
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("not available")
    enter(page, "Who?")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.reload()
    expect(page.get_by_role("button", name="Reconnect")).to_be_visible()

    page.unroute_all()
    reply(page, "Emma.")
    with page.expect_request("**/chat/completions") as request:
        page.get_by_role("button", name="Try again").click()
    expect(page.locator(".answer")).to_have_text(["Emma."])
    expect(page.get_by_role("alert")).to_have_count(0)
    body = request.value.post_data_json
    assert (body["model"], body["messages"]) == ("big", [{"role": "user", "content": "Who?"}])
