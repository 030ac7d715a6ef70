"""How fast a checker is beside the entailment model, and how its time grows with the evidence.

    python -m benchmarks.checker_speed DATA [--probe grounding] [--dtype float32]

Both read the same RAGTruth answers in turn, in the same dtype. The times are of this process's CPU.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch

from i2_hf import InternalInspectorForCausalLM
from i2_hf.checking.queries import Query
from i2_hf.claims.sentences import split_sentences
from i2_hf.cli.options import locate_probe
from recipes.grounding.documents import read_records
from recipes.grounding.rival import Rival

_FEWEST_CLAIMS, _MOST_CLAIMS = 6, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--probe", default="grounding")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--answers", type=int, default=10)
    parser.add_argument("--long", action="store_true", help="also time evidence of several windows")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    model = InternalInspectorForCausalLM.from_pretrained(locate_probe(arguments.probe), dtype=dtype)
    rival = Rival(dtype=dtype)
    model.inspect({"question": "When?", "context": "In 1932."}, "In 1932.")
    rival.logits("In 1932.", [Query("In 1932.")])

    records = _answers(arguments.data / "ragtruth_qa/test.jsonl")
    ours = theirs = claims = 0
    for source, response, sentences in records[: arguments.answers]:
        asked = {"question": source["question"], "context": source["passages"]}
        ours += _seconds(model.inspect, asked, response)
        theirs += _seconds(rival.logits, source["passages"], list(map(Query, sentences)))
        claims += len(sentences)
    print(
        f"{claims} claims in {arguments.dtype}: {ours / claims:.2f} s each, {theirs / ours:.2f} times as fast"
    )

    for count in (4, 8, 16) if arguments.long else ():
        context = "\n\n".join(source["passages"] for source, _, _ in records[count : 2 * count])
        seconds = _seconds(model.inspect, {"question": "What?", "context": context}, records[count][2][0])
        print(f"{len(context):,} characters of evidence: {1000 * seconds / len(context):.2f} s a thousand")


def _answers(path: Path) -> list[tuple[dict[str, str], str, list[str]]]:
    """One to each source, so that no evidence is in the checker's cache."""
    found = {}
    for record in read_records(path):
        response = record["response"]
        sentences = [response[start:end] for start, end in split_sentences(response)]
        if _FEWEST_CLAIMS <= len(sentences) <= _MOST_CLAIMS:
            found.setdefault(record["source_id"], (record["source_info"], response, sentences))
    return list(found.values())


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


if __name__ == "__main__":
    main()
