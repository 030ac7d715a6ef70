"""Give each claim of the test sets a logit. What was scored before is not scored again."""

import argparse
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from i2_hf import InternalInspectorForCausalLM, probe_path
from recipes.grounding import mix
from recipes.grounding.checkers import CHECKERS, logits_of
from recipes.grounding.documents import Document, read_records
from recipes.grounding.rival import Rival

METHODS = (*CHECKERS, "bart-large-mnli", "value-occurs")
_VALUE = re.compile(r'\S+ = "?(.*?)"?')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("data", type=Path, help="the folder of the public sets")
    parser.add_argument("run", type=Path, help="the folder for the results")
    parser.add_argument("--probe", help="a checker's folder, in place of the ready-made one")
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument("--documents", type=int, help="only the first ones of each set")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    sets = mix.test(arguments.data)
    score = _scorer(arguments.method, arguments.probe, arguments.device)
    known = read_logits(arguments.run, arguments.method)
    for name in arguments.sets or sets:
        for document in sets[name][: arguments.documents]:
            if document.key not in known:
                record = {"key": document.key, "logits": [round(logit, 4) for logit in score(document)]}
                with (arguments.run / f"{arguments.method}.jsonl").open("a") as file:
                    print(json.dumps(record), file=file)


def read_logits(run: Path, method: str) -> dict[str, list[float]]:
    path = run / f"{method}.jsonl"
    return {record["key"]: record["logits"] for record in read_records(path)} if path.exists() else {}


def _scorer(method: str, probe: str | None, device: str) -> Callable[[Document], list[float]]:
    if method in CHECKERS:
        model = InternalInspectorForCausalLM.from_pretrained(probe or probe_path(method), device_map=device)
        return partial(logits_of, model)
    if method == "value-occurs":
        return _value_occurs
    rival = Rival(device)
    return lambda document: rival.logits(document.evidence, [row.query for row in document.rows])


def _value_occurs(document: Document) -> list[float]:
    """The choice of a tool has no value, and passes."""
    values = (_VALUE.fullmatch(row.query.claim) for row in document.rows)
    return [
        3.0 if not value or value[1].casefold() in document.evidence.casefold() else -3.0 for value in values
    ]


if __name__ == "__main__":
    main()
