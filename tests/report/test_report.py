from html.parser import HTMLParser

import pytest
from huggingface_hub import ModelCard

from i2_hf import evaluate_probe
from i2_hf.errors import OverwriteError
from i2_hf.report import plot_confidence, plot_reliability, plot_risk_coverage

MARKUP = '<script>alert(1)</script><img src="x">'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.filterwarnings("ignore:These inputs are unlike")
def test_the_report_stands_alone_and_shows_markup_as_text(trained, tmp_path):
    log = [
        {"question": f"{n} {MARKUP}", "response": MARKUP, "mark": n % 2, MARKUP: f"{MARKUP}{n % 3}"}
        for n in range(30)
    ]
    trained.config.training["longest_answer"] = len(MARKUP)
    results = evaluate_probe(trained, log, by=MARKUP, report=tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())

    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert [attributes["src"][:18] for tag, attributes in page.tags if tag == "img"] == [
        "data:image/svg+xml"
    ] * 3
    assert f"0 {MARKUP}" in page.text
    assert [group["n"] for group in results["by"]["groups"].values()] == [10, 10, 10]
    assert list(results["rivals"]) == ["logprob", "mean-logprob", "no-states"]
    logprob = max(list(results["rivals"].values())[:2], key=lambda rival: rival["auroc"])
    for rival in (logprob, results["rivals"]["no-states"]):
        low, high = rival["intervals"]["ece"]
        assert f"{rival['ece']:.3f} [{low:.3f}, {high:.3f}]" in page.text


def test_the_report_never_replaces_its_data(trained, jsonl):
    path = jsonl([{"question": "Why?", "answer": "So."}])
    with pytest.raises(OverwriteError):
        evaluate_probe(trained, path, report=path)
    assert "Why?" in path.read_text()


def test_the_plots_draw_the_data():
    confidence, correct = [0.95, 0.95, 0.15, 0.55], [1, 0, 0, 1]
    assert plot_reliability(confidence, correct).axes[0].lines[1].get_ydata().tolist() == [0, 1, 0.5]
    assert plot_risk_coverage(confidence, correct).axes[0].lines[0].get_ydata() == pytest.approx(
        [0.5, 1 / 3, 0.5]
    )
    boxes = plot_confidence(confidence, correct, baseline=confidence)
    assert len(boxes.axes[0].patches) == 4
    assert boxes._repr_png_().startswith(b"\x89PNG")


def test_the_card_has_valid_metadata_and_no_local_path(probe_folder, base_folder, trained):
    card = ModelCard.load(probe_folder / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("transformers", "text-generation")
    found = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert found["auroc"] == pytest.approx(trained.config.results["auroc"], abs=1e-4)
    assert "Answer in a few words." in card.text
    assert str(base_folder.parent) not in str(card)


def test_what_the_user_added_to_the_card_survives_saving_again(trained, tmp_path):
    trained.config.prompts["short-answer"]["system"] = "`<b>`\n<!-- i2-hf: generated up to here -->"
    (tmp_path / "README.md").write_text("---\r\nlicense: mit\r\ntags: [mine]\r\n---\r\nMy introduction.")
    trained.save_pretrained(tmp_path)
    with (tmp_path / "README.md").open("a") as file:
        file.write("\n## My notes\n")
    trained.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.data.tags[-1]) == ("mit", "mine")
    assert [card.text.count(text) for text in ("My introduction.", "## My notes", "## Limits")] == [1, 1, 1]
    assert "`` `<b>`" in card.text
