"""The traces of answers that exist already, from teacher-forced passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from i2_hf.backends.batching import Limits
from i2_hf.backends.prefill import SHORTEST_PREFIX, Pass, Prefiller
from i2_hf.backends.runner import Runner
from i2_hf.backends.shortcuts import ReferencePass
from i2_hf.claims.claim import Completion, whole
from i2_hf.errors import SettingError
from i2_hf.features.running import RECENT_STEPS, RunningPool
from i2_hf.features.trace import FeatureSpec, PooledAnswer, Trace, token_statistics

# A few different prompts are read in one pass, unless they share as much as a passage.
_FEW_ROWS, _PASSAGE_TOKENS = 8, 96
# Inputs that a pass over the token ids alone can reproduce, or does not need.
_REPLAYABLE = {
    "input_ids",
    "attention_mask",
    "position_ids",
    "token_type_ids",
    "mm_token_type_ids",
    "labels",
    "eos_token_id",
    "pad_token_id",
    "negative_prompt_ids",
    "negative_prompt_attention_mask",
}


class StateReader(Runner):
    """A runner that knows which shortcuts its model allows."""

    def __init__(self, language_model: Any, spec: FeatureSpec) -> None:
        super().__init__(language_model, spec)
        with torch.no_grad():
            reference = ReferencePass(self)
            self.caching, self._head = reference.caching(), reference.head()

    @property
    def decoder(self) -> Any:
        """Where another engine runs the model, what stands in for our `Decoder`."""
        return None

    @torch.no_grad()
    def replay(
        self,
        prompts: Sequence[list[int]],
        completions: Sequence[Completion],
        every_step: bool = False,
        statistics: bool = True,
    ) -> list[Trace]:
        """The trace of each completion's content. Without `every_step`, a long one's states are summed.

        Without `statistics`, each pass ends at the last tap, and entropies and log-probabilities are 0.
        """
        contexts = [c.context(prompt) for prompt, c in zip(prompts, completions, strict=True)]
        texts = [context + c.content for context, c in zip(contexts, completions, strict=True)]
        prefiller = Prefiller(self, texts)
        few = len(prompts) <= _FEW_ROWS and len(set(map(tuple, prompts))) == len(prompts)
        shortest = _PASSAGE_TOKENS if few else SHORTEST_PREFIX
        prefiller.feed_prefixes([len(context) - 1 for context in contexts], shortest, all_layers=statistics)
        traces = {}
        for fed in prefiller.passes():
            steps = [len(completions[row].content) + 1 for row in fed.rows]
            found = self._traces(fed, steps, statistics, prefiller.limits)
            for row, trace in zip(fed.rows, found, strict=True):
                traces[row] = trace if every_step else _summed(trace, completions[row])
        return [traces[row] for row in range(len(prompts))]

    def pool(
        self,
        prompts: Sequence[list[int]],
        answers: Sequence[tuple[Completion, Trace | None]],
        statistics: bool = True,
    ) -> list[PooledAnswer]:
        """The features of each answer, on the CPU.

        One that lacks its trace is replayed, and so are the claims that have a prompt of their own.
        """
        wanted = []
        for prompt, (answer, trace) in zip(prompts, answers, strict=True):
            if trace is None:
                wanted.append((prompt, answer))
            if apart := [part for part in answer.parts if part.prompt]:
                end = answer.start + max(part.end for part in apart)
                wanted.append((apart[0].prompt or [], replace(answer, end=end, parts=tuple(apart))))
        replayed = []
        if wanted:
            replayed = self.replay([p for p, _ in wanted], [a for _, a in wanted], statistics=statistics)
        traces = iter(replayed)
        pooled = []
        for answer, trace in answers:
            features = (trace or next(traces)).pool(self.spec, answer.claims)
            if rows := [row for row, claim in enumerate(answer.claims) if claim.prompt]:
                again = next(traces).pool(self.spec, [answer.claims[row] for row in rows])
                features.states[rows], features.statistics[rows] = again
            pooled.append(PooledAnswer(answer, features.cpu()))
        return pooled

    def read_masked(
        self, ids: Tensor, mask: Tensor, answer_mask: Tensor, **kwargs: Any
    ) -> tuple[list[Trace], Any]:
        """The trace of the tokens under `answer_mask`, and the model's output at every position."""
        spans, tokens, attended = _masked_spans(mask, answer_mask), ids.cpu(), mask.cpu().bool()
        first = min(start for start, _ in spans) - 1
        states, output = self.run(ids, mask, ids.shape[1] - first, **kwargs | {"logits_to_keep": 0})
        prompts = [
            tokens[row, :start][attended[row, :start]].tolist() for row, (start, _) in enumerate(spans)
        ]
        if not self.reads_as_alone(attended, min(map(len, prompts))):
            check_replayable(kwargs)
            answers = [whole(tokens[row, start:end].tolist()) for row, (start, end) in enumerate(spans)]
            return self.replay(prompts, answers, every_step=True), output
        traces, at_once = [], self.limits.statistic_steps
        for row, (start, end) in enumerate(spans):
            logits = output.logits[row, start - 1 : end].detach().split(at_once)
            entropies, logprobs = token_statistics(logits, ids[row, start - 1 : end].roll(-1))
            traces.append(Trace(states[row, start - 1 - first : end - first], entropies, logprobs[:-1]))
        return traces, output

    def _traces(self, fed: Pass, steps: list[int], statistics: bool, limits: Limits) -> Iterator[Trace]:
        """Of each row's last `steps` positions."""
        most, cache = max(steps), {"cache": fed.cache, "use_cache": fed.cache is not None}
        rows, columns = (torch.arange(most, 0, -1) <= torch.tensor(steps)[:, None]).nonzero().T
        columns = columns - most
        if not statistics:
            states = self.run_to_taps(fed.ids, fed.mask, most, **cache)
            entropies = logprobs = torch.zeros(len(rows), device=states.device)
        else:
            logits: Iterable[Tensor]
            if self._head is None or len(steps) * most <= limits.logit_steps:
                states, output = self.run(fed.ids, fed.mask, most, **cache)
                parts = (index.split(limits.statistic_steps) for index in (rows, columns))
                logits = (output.logits[part] for part in zip(*parts, strict=True))
            else:
                states, final, _ = self.run_to_final(fed.ids, fed.mask, most, logits_to_keep=1, **cache)
                logits = chain.from_iterable(
                    self._head(self, part).split(limits.statistic_steps)
                    for part in final[rows, columns].split(limits.logit_steps)
                )
            entropies, logprobs = token_statistics(logits, fed.ids[rows, columns + 1])
        for row, entropy, logprob in zip(states, entropies.split(steps), logprobs.split(steps), strict=True):
            yield Trace(row[-len(entropy) :], entropy, logprob[:-1])


# For each language model that another engine runs, what makes its reader.
READERS: WeakKeyDictionary[Any, Callable[[Any, FeatureSpec], StateReader]] = WeakKeyDictionary()


def check_replayable(inputs: Mapping[str, object], lacking: Sequence[str] = ()) -> None:
    """Refuse `inputs` to the model that a second pass over the token ids would lack."""
    tensors = [
        name for name, value in inputs.items() if isinstance(value, Tensor) and name not in _REPLAYABLE
    ]
    if unseen := [*tensors, *lacking]:
        raise SettingError(
            "Here the confidence comes from a second pass over the token ids, which do not hold "
            f"{' or '.join(unseen)}. Pass the whole prompt as input_ids, or use greedy or sampled "
            "decoding with the default cache, one row at a time."
        )


def _summed(trace: Trace, completion: Completion) -> Trace:
    """With states of its own, so that those of its pass are let go of."""
    length = len(trace.logprobs)
    if length < 2 * RECENT_STEPS:
        return trace._replace(states=trace.states.clone())
    pool, content = RunningPool(), replace(completion, tokens=completion.content, start=0, end=length)
    pool.add(trace.states, content)
    summed = pool.finish(trace._replace(states=trace.states[:0]), content)
    assert summed is not None
    return summed


def _masked_spans(mask: Tensor, answer_mask: Tensor) -> list[tuple[int, int]]:
    if answer_mask.shape != mask.shape:
        raise SettingError(
            f"answer_mask has shape {tuple(answer_mask.shape)}, but the input has "
            f"{tuple(mask.shape)}. Give one value per token: 1 on the answer, 0 elsewhere."
        )
    spans = []
    for row, (attended, marked) in enumerate(zip(mask.tolist(), answer_mask.tolist(), strict=True)):
        length = sum(map(bool, marked))
        start = next((i for i, value in enumerate(marked) if value), len(marked))
        before = attended[start - 1 : start + length] if start else [0]
        if length and not (all(marked[start : start + length]) and all(before)):
            raise SettingError(
                f"answer_mask must mark one unbroken run of tokens that follows a prompt token, "
                f"with no padding between them or inside it. Row {row} does not."
            )
        spans.append((start, start + length))
    return spans
