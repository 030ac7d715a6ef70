"""Write the tables of docs/results/grounding.md, and ship the checkers in RUN with their cards."""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.paper.markdown import number, table
from benchmarks.paper.pages import PROJECT, fill
from i2_hf import InternalInspectorForCausalLM
from i2_hf.metrics.bootstrap import Draws, Scores, difference, draw, estimates
from i2_hf.sharing.loading import ProbeLoader
from recipes.grounding import mix
from recipes.grounding.checkers import CHECKERS
from recipes.grounding.documents import Document, Row
from recipes.grounding.score import METHODS, read_logits
from recipes.shipping import ship

RESULTS = PROJECT / "benchmarks/results/grounding"
RIVAL = "bart-large-mnli"
ENGLISH = "One-change pairs"
SENTENCE_SETS = {
    ENGLISH: mix.ENGLISH_TEST_PAIRS,
    "The same in German, Spanish and French": ("pairs/german", "pairs/spanish", "pairs/french"),
    "FEVER Symmetric": ("fever_symmetric",),
    "Fool Me Twice": ("fool_me_twice",),
    "RAG sentences (RAGTruth QA)": ("ragtruth_qa",),
    "RAG sentences (ExpertQA)": ("expertqa",),
    "Summaries with one edit": ("edited_summaries",),
    "Biographies": ("wiki_bio_gpt3",),
}
VALUE_SETS = {
    "Calls in dialogues": ("calls/clinic", "calls/support"),
    "Calls (BFCL)": ("bfcl",),
    "Fields of incident reports": ("fields/incidents",),
    "Fields (SNIPS)": ("snips",),
}
UNRELATED_SETS = {"An unrelated passage": ("unrelated",), "The same passage twice": ("unrelated_twice",)}

Scored = tuple[Document, Row, float]


class Tables:
    def __init__(self, data: Path) -> None:
        sets = mix.test(data)
        self.documents = {
            name: [document for part in parts for document in sets[part]]
            for name, parts in (SENTENCE_SETS | VALUE_SETS | UNRELATED_SETS).items()
        }
        self.logits = {method: read_logits(RESULTS, method) for method in METHODS}

    def checker_headline(self) -> str:
        methods = (*CHECKERS, RIVAL)
        rows = [
            [name, *(number(self._figure(name, one, "auroc")) for one in methods)] for name in SENTENCE_SETS
        ]
        return table(["AUROC", *(f"`{name}`" for name in CHECKERS), RIVAL], rows)

    def checker_auroc(self) -> str:
        rows = []
        for name in SENTENCE_SETS:
            cells = [f"{len(self._scored(name, RIVAL)):,}", number(self._figure(name, RIVAL, "auroc"))]
            for checker in CHECKERS:
                cells += [number(self._figure(name, checker, "auroc")), self._gain(name, checker)]
            rows.append([name, *cells])
        return table(
            ["", "Claims", RIVAL, *(cell for name in CHECKERS for cell in (f"`{name}`", "Gain"))], rows
        )

    def checker_verdicts(self) -> str:
        methods = (RIVAL, *CHECKERS)
        rows = [
            [
                name,
                *(
                    number(self._figure(name, one, figure))
                    for figure in ("accuracy", "ece")
                    for one in methods
                ),
            ]
            for name in SENTENCE_SETS
        ]
        return table(["", *(f"{figure}: {one}" for figure in ("Right", "ECE") for one in methods)], rows)

    def checker_kinds(self) -> str:
        right: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        methods = (RIVAL, *CHECKERS)
        for method in methods:
            for _, row, logit in self._scored(ENGLISH, method, no_claims=True):
                right[row.kind][method].append((logit > 0) == row.supported)
        rows = [
            [kind, str(len(found[RIVAL])), *(f"{np.mean(found[one]):.0%}" for one in methods)]
            for kind, found in sorted(right.items())
        ]
        return table(["What differs", "Claims", *methods], rows)

    def checker_unrelated(self) -> str:
        methods = (RIVAL, *CHECKERS)
        rows = []
        for name in UNRELATED_SETS:
            passed = [[logit > 0 for *_, logit in self._scored(name, method)] for method in methods]
            rows.append([name, str(len(passed[0])), *(f"{np.mean(one):.0%}" for one in passed)])
        return table(["Wrongly passed against", "Claims", *methods], rows)

    def checker_values(self) -> str:
        methods = (*CHECKERS, RIVAL, "value-occurs")
        rows = []
        for name in VALUE_SETS:
            figures = [self._twins(name, method) for method in methods]
            aurocs = [number(auroc) for _, auroc, _ in figures]
            rows.append([name, str(figures[0][0]), *aurocs, *(f"{found:.0%}" for *_, found in figures)])
        header = [f"{figure}: {one}" for figure in ("AUROC", "Found") for one in methods]
        return table(["", "Wrong ones", *header], rows)

    def _scored(self, name: str, method: str, no_claims: bool = False) -> list[Scored]:
        """Sentences that claim nothing are left out unless asked for: the rival was never meant for them."""
        logits = self.logits[method]
        if not all(document.key in logits for document in self.documents[name]):
            return []
        return [
            (document, row, logit)
            for document in self.documents[name]
            for row, logit in zip(document.rows, logits[document.key], strict=True)
            if no_claims or row.kind != "no claim"
        ]

    def _draws(self, name: str, method: str) -> Draws:
        documents, rows, logits = zip(*self._scored(name, method), strict=True)
        supported = np.array([row.supported for row in rows])
        return draw(_scores(logits), supported, groups=[document.group for document in documents])

    def _figure(self, name: str, method: str, figure: str) -> float | None:
        return estimates(self._draws(name, method))[figure] if self._scored(name, method) else None

    def _gain(self, name: str, method: str) -> str:
        if not self._scored(name, method):
            return number(None)
        found = estimates(difference(self._draws(name, method), self._draws(name, RIVAL)))
        low, high = (number(edge, "+") for edge in found["intervals"]["auroc"])
        return f"{number(found['auroc'], '+')} [{low}, {high}]"

    def _twins(self, name: str, method: str) -> tuple[int, float, float]:
        """Each right call or answer, beside itself with one wrong value.

        Gives their number, the AUROC of their weakest parts, and how often the wrong value is the weakest.
        """
        parts = defaultdict(list)
        for document, row, logit in self._scored(name, method):
            parts[document.key].append((row, logit))
        right_logits, wrong_logits, found = [], [], []
        for rows in parts.values():
            right = {row.path: logit for row, logit in rows if row.supported}
            for row, logit in rows:
                if right and row.path and not row.supported:
                    others = {path: value for path, value in right.items() if path != row.path}
                    right_logits.append(min(right.values()))
                    wrong_logits.append(min([logit, *others.values()]))
                    weakest = [value for path, value in others.items() if path and value <= logit]
                    found.append(0 if any(value < logit for value in weakest) else 1 / (1 + len(weakest)))
        labels = np.arange(2 * len(found)) < len(found)
        auroc = estimates(draw(_scores(right_logits + wrong_logits), labels, 1))["auroc"]
        return len(found), auroc, float(np.mean(found))


def _scores(logits: Sequence[float]) -> Scores:
    return Scores(expit(np.array(logits)), np.array(logits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public sets")
    parser.add_argument("run", type=Path, nargs="?", help="without it, the tables come from the saved logits")
    arguments = parser.parse_args()
    if run := arguments.run:
        RESULTS.mkdir(exist_ok=True)
        for logits in run.glob("*.jsonl"):
            shutil.copy(logits, RESULTS)
        for name in CHECKERS:
            model = ProbeLoader(run / name / "probe").load(InternalInspectorForCausalLM)
            ship(model, name, Path(__file__).with_name("card.md").read_text())
    tables = Tables(arguments.data)
    for page in (
        "README.md",
        "docs/results/grounding.md",
        *(f"model_cards/{name}/README.md" for name in CHECKERS),
    ):
        fill(PROJECT / page, tables)


if __name__ == "__main__":
    main()
