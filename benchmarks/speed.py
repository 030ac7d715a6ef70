"""Our time beside the bare model's, from interleaved runs: `generate`, `answer`, `score` and collecting."""

import copy
import json
import resource
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig, GenerationConfig, LlamaConfig

import i2_hf
from benchmarks.timing import in_lockstep, ratio, seconds, spread
from benchmarks.tiny_models import EOS, word_tokenizer, words
from i2_hf.cli import main
from i2_hf.collection.collector import Collector
from i2_hf.data.loading import load_data
from i2_hf.errors import InspectorWarning

MODEL, SYSTEM, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", "Answer in a few words.", 24
SHAPES = {  # hidden, feed-forward, layers, heads, key-value heads, vocabulary
    "8b": (4096, 14_336, 32, 32, 8, 128_256),
    "tiny": (64, 128, 4, 4, 2, 1_000),
}
DEVICE = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"

Mode = Literal["plain", "static", "compiled"]
app = typer.Typer(help=__doc__)


@dataclass(frozen=True)
class Bench:
    """A model with a probe, and its twin, which has the same weights and which nothing of ours touches."""

    bare: Any
    inspector: Any

    @classmethod
    def of(cls, bare: Any, tokenizer: Any, **config: Any) -> "Bench":
        warnings.simplefilter("ignore", InspectorWarning)  # A probe's weights have no say in its time.
        tokenizer.padding_side, prompt = "left", {"system": SYSTEM, "max_new_tokens": NEW_TOKENS}
        twin = copy.deepcopy(
            bare, {id(weight): torch.nn.Parameter(weight.data) for weight in bare.parameters()}
        )
        return cls(
            bare, i2_hf.InternalInspectorForCausalLM.from_base_model(twin, tokenizer, prompt=prompt, **config)
        )

    @classmethod
    def named(cls, model: str, dtype: str, **config: Any) -> "Bench":
        bare = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(DEVICE)
        return cls.of(bare, AutoTokenizer.from_pretrained(model), **config)

    def clock(self) -> float:
        """On one thread of a CPU it leaves out the time that other programs take."""
        if self.bare.device.type != "cpu":
            torch.accelerator.synchronize()
        alone = self.bare.device.type == "cpu" and torch.get_num_threads() == 1
        return time.process_time() if alone else time.perf_counter()

    def prompt(self, question: str) -> list[int]:
        chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        return self.inspector.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    def sorted_batches(self, rows: list[list[int]], size: int) -> list[tuple[list[int], Any]]:
        order = sorted(range(len(rows)), key=lambda row: len(rows[row]))
        batches = [order[start : start + size] for start in range(0, len(rows), size)]
        pad = partial(self.inspector.tokenizer.pad, return_tensors="pt")
        return [(own, pad({"input_ids": [rows[row] for row in own]}).to(self.bare.device)) for own in batches]

    def bare_answers(self, questions: list[str], size: int) -> list[str]:
        texts = {}
        for rows, batch in self.sorted_batches([self.prompt(question) for question in questions], size):
            output = self.bare.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
            new_tokens = output[:, batch.input_ids.shape[1] :]
            texts |= zip(
                rows, self.inspector.tokenizer.batch_decode(new_tokens, skip_special_tokens=True), strict=True
            )
        return [texts[row].strip() for row in range(len(questions))]

    def bare_continuous(self, questions: list[str]) -> None:
        settings = GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1)
        done = self.bare.generate_batch(list(map(self.prompt, questions)), settings, progress_bar=False)
        assert [len(one.generated_tokens) for one in done.values()] == [NEW_TOKENS] * len(questions)

    @torch.no_grad()
    def bare_scores(self, questions: list[str], answers: list[str], size: int) -> None:
        """The log-probabilities of the answers' tokens, with no logits for the prompts."""
        endings = self.inspector.tokenizer(answers, add_special_tokens=False)["input_ids"]
        texts = [self.prompt(question) + ending for question, ending in zip(questions, endings, strict=True)]
        for rows, batch in self.sorted_batches(texts, size):
            steps = max(len(endings[row]) for row in rows)
            logits = self.bare(**batch, logits_to_keep=steps + 1, use_cache=False).logits[:, :-1]
            logits.log_softmax(-1, dtype=torch.float32).gather(-1, batch.input_ids[:, -steps:, None]).cpu()

    def collect(self, questions: list[str]) -> None:
        """What `collect_states` does, less its refusal of answers that are all wrong."""
        rows = load_data([{"question": question, "answer": "unknown"} for question in questions], ["train"])
        with tempfile.TemporaryDirectory() as empty_cache:
            Collector(self.inspector, "auto", empty_cache, None).collect(rows)

    def report(
        self, name: str, ours: Callable[[], object], routes: dict[str, Callable[[], object]], rounds: int
    ) -> None:
        """Our throughput over that of the fastest of the bare `routes`."""
        best = next(iter(routes))
        if len(routes) > 1:
            best = min(routes, key=lambda route: min(seconds(routes[route], self.clock) for _ in range(2)))
        found = ratio(routes[best], ours, rounds, self.clock)
        print(f"{name}, {self.bare.dtype}: throughput over {best} is {found}", flush=True)

    def report_generate(self, rows: int, count: int, mode: Mode, cut_off: bool, rounds: int) -> None:
        """Our time over the bare model's. On a CPU they take turns at each token."""
        tokenizer = self.inspector.tokenizer
        # A long prompt would hide the overhead.
        inputs = tokenizer(["The history of the bicycle began"] * rows, return_tensors="pt").to(
            self.bare.device
        )
        settings: dict[str, Any] = {"do_sample": False, "return_dict_in_generate": True}
        if not cut_off:
            settings["forced_eos_token_id"] = tokenizer.eos_token_id
        if mode != "plain":
            settings["cache_implementation"] = "static"
        if mode == "compiled":
            settings["compile_config"] = CompileConfig()
            settings["compile_config"]._compile_all_devices = True  # noqa: SLF001  # A CPU too.

        def write(model: Any, count: int, give_way: Callable[[], None]) -> torch.Tensor:
            def each_step(_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
                give_way()
                return scores

            lengths = {"min_new_tokens": count if cut_off else count - 1, "max_new_tokens": count}
            return model.generate(
                **inputs, **lengths, **settings, logits_processor=[each_step]
            ).sequences.cpu()

        def one_round(count: int, order: int) -> float:
            runs = partial(write, self.inspector, count), partial(write, self.bare, count + cut_off)
            if self.bare.device.type != "cpu":  # CUDA graphs belong to the thread that made them.
                times = [seconds(partial(run, lambda: None), self.clock) for run in runs[::order]][::order]
                return times[0] / times[1]
            (ours, tokens), (theirs, expected) = in_lockstep(*runs[::order], clock=self.clock)[::order]
            assert tokens.equal(expected[:, : tokens.shape[1]])
            return ours / theirs

        for _ in range(2):  # Warm up.
            one_round(count if mode == "compiled" else 2, 1)
        found = spread([one_round(count, (-1) ** number) for number in range(rounds)])
        print(
            f"generate, {self.bare.dtype}, {mode}, batch {rows}, {count} tokens: time is {found}", flush=True
        )


@app.command()
def generate(
    model: str = MODEL,
    dtype: str = "float32",
    new_tokens: int = 64,
    batch: Annotated[list[int] | None, typer.Option(help="By default 1 and 16.")] = None,
    mode: Mode = "plain",
    sentences: bool = False,
    cut_off: Annotated[bool, typer.Option(help="End at the limit; the bare model writes one more.")] = False,
    rounds: int = 5,
) -> None:
    """The time of `generate` with a confidence, over that of the bare model."""
    bench = Bench.named(model, dtype, sentences=sentences)
    for rows in batch or (1, 16):
        bench.report_generate(rows, new_tokens, mode, cut_off, rounds)


@app.command()
def answer(
    data: Path,
    model: str = MODEL,
    dtype: str = "float32",
    limit: int = 256,
    batch: int = 32,
    rounds: int = 2,
) -> None:
    """`answer` beside `generate` in length-sorted batches. DATA is JSON Lines with a `question`."""
    bench, questions = Bench.named(model, dtype), [row["question"].strip() for row in _rows(data, limit)]
    ours, theirs = [], []
    routes = {f"batches of {batch}": lambda: theirs.append(bench.bare_answers(questions, batch))}
    bench.report("answer", lambda: ours.append(bench.inspector.answer(questions)), routes, rounds)
    same = sum(one.text == text for one, text in zip(ours[0], theirs[0], strict=True))
    print(f"The same answers: {same} of {len(questions)}")


@app.command()
def score(
    data: Path,
    model: str = MODEL,
    dtype: str = "float32",
    passages: int = 2,
    answers_each: Annotated[int, typer.Option(help="RAGTruth has up to 6 for a passage.")] = 6,
    token_statistics: bool = True,
    batch: int = 4,
    rounds: int = 2,
) -> None:
    """`score` beside forward passes in length-sorted batches. DATA is JSON Lines as RAGTruth's QA."""
    bench, by_source = Bench.named(model, dtype, token_statistics=token_statistics), defaultdict(list)
    for row in _rows(data):
        by_source[row["source_id"]].append(row)
    rows = [row for own in islice(by_source.values(), passages) for row in own[:answers_each]]
    asked = ["{passages}\n\nQuestion: {question}".format(**row["source_info"]) for row in rows]
    answers = [row["response"] for row in rows]
    routes = {f"batches of {batch}": partial(bench.bare_scores, asked, answers, batch)}
    name = f"score, {len(rows)} answers to {len(set(asked))} prompts"
    bench.report(name, partial(bench.inspector.score, asked, answers), routes, rounds)


@app.command()
def scale(few: int = 5_000) -> None:
    """The time and peak memory of `i2-hf score` for ten times the rows. A tiny model hides none of ours."""
    warnings.simplefilter("ignore", InspectorWarning)
    bare = _random_llama("tiny", torch.float32)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        bare.save_pretrained("model")
        word_tokenizer(bare.config.vocab_size).save_pretrained("model")
        i2_hf.InternalInspectorForCausalLM.from_base_model("./model").save_pretrained("probe")

        def run(count: int, name: str) -> tuple[float, int]:
            with Path(f"{name}.csv").open("w") as file:
                file.write("question,response\n")
                file.writelines(f"{words([4 + n // 900, 4 + n % 900])},w5\n" for n in range(count))
            command = f"score --probe probe --data {name}.csv --out {name}.jsonl --cache-dir {name}"
            start = time.process_time()
            with suppress(SystemExit):
                main(command.split())
            assert Path(f"{name}.jsonl").exists()
            return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        run(10, "warm-up")
        before, many, after = run(few, "before"), run(10 * few, "many"), run(few, "after")
    print(
        f"score, {10 * few:,} rows over {few:,}: time is {spread([many[0] / before[0], many[0] / after[0]])}"
    )
    print(f"Peak memory is {many[1] / before[1]:.3f}x")


@app.command()
def accelerator(shape: Literal["8b", "tiny"] = "8b", questions: int = 1_024, rounds: int = 3) -> None:
    """Everything, on a Llama with random weights in bfloat16. It downloads nothing, and 8b needs 40 GB."""
    bare = _random_llama(shape, torch.bfloat16)
    bench = Bench.of(bare, word_tokenizer(bare.config.vocab_size))

    def texts(count: int, shortest: int, longest: int) -> list[str]:
        lengths = torch.randint(shortest, longest, (count,)).tolist()
        return [words(torch.randint(4, bare.config.vocab_size, (length,)).tolist()) for length in lengths]

    short, sizes = texts(questions, 20, 80), [size for size in (32, 128, 512) if size <= max(32, questions)]
    routes = {f"batches of {size}": partial(bench.bare_answers, short, size) for size in sizes}
    if bare.device.type == "cuda":
        routes["generate_batch"] = partial(bench.bare_continuous, short)
    bench.report("collect_states", partial(bench.collect, short), routes, rounds)

    asked, answers = texts(questions // 8, 300, 700), texts(questions // 8, 50, 300)
    routes = {f"batches of {size}": partial(bench.bare_scores, asked, answers, size) for size in (4, 16)}
    bench.report("score", partial(bench.inspector.score, asked, answers), routes, rounds)
    for mode in ("plain", "compiled"):
        for rows in (1, 16):
            bench.report_generate(rows, 64, mode, False, rounds)


def _random_llama(shape: str, dtype: torch.dtype) -> Any:
    names = (
        "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    )
    config = LlamaConfig(**dict(zip(names.split(), SHAPES[shape], strict=True)), pad_token_id=EOS)
    with torch.device(DEVICE):
        bare = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    bare.lm_head.weight.data[EOS] = 0  # No answer ends early, so dropping finished rows gains us nothing.
    return bare


def _rows(data: Path, limit: int | None = None) -> list[Any]:
    with data.open() as file:
        return [json.loads(line) for line in islice(file, limit)]


if __name__ == "__main__":
    app()
