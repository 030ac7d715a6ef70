"""The tables of docs/paper.md and the README."""

from pathlib import Path

import numpy as np

from benchmarks.paper import ablations, in_domain, published
from benchmarks.paper.bench import DATASETS, TASKS
from benchmarks.paper.halueval import DETECTORS, KINDS
from benchmarks.paper.markdown import number, spread, table
from benchmarks.paper.results import Answers, Estimate, mean

METHODS = (*in_domain.FREE[:-1], *in_domain.COSTLY, *in_domain.PAPER, "probe")


class Tables:
    """Each public method gives the table that the docs mark with its name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.datasets = {name: Answers(folder, f"tasks/{name}") for name in DATASETS}
        self.tasks = [self.datasets[name] for name in TASKS]

    def means(self) -> str:
        def row(name: str) -> list[str]:
            costs = [task.cells[name]["cost"] for task in self.tasks if name in task.cells]
            return [
                f"`{name}`",
                *(self._mean(name, figure) for figure in ("auroc", "ece", "accuracy", "brier")),
                spread(mean([task.gain("probe", name) for task in self.tasks]), "+"),
                f"{np.mean([cost['extra_tokens_per_answer'] for cost in costs]):.0f}" if costs else "–",
            ]

        header = ["Method", "AUROC", "ECE", "ACC", "Brier", "The probe's lead in AUROC", "Extra tokens"]
        return table(header, map(row, METHODS))

    def each_task(self) -> str:
        return "\n\n".join(self._task(index, name) for index, name in enumerate(TASKS))

    def confident_errors(self) -> str:
        names = ("raw-probability", "logprob", "saplma-final", "paper-cnn", "probe")
        rows = ([f"`{name}`", *self._by_task(name, "confident_errors")] for name in names)
        return table(["Wrong answers above 0.8", *TASKS.values(), "Mean"], rows)

    def transfer(self) -> str:
        names = ("probe", "from-group", "from-other-groups")

        def row(dataset: str) -> list[str]:
            own, theirs = self.datasets[dataset], published.TRANSFER[dataset]
            ours = [f"{number(own.figure(n))} / {number(own.figure(n, 'accuracy'))}" for n in names]
            return [DATASETS[dataset], number(own.figure("logprob")), *ours, ", ".join(map(number, theirs))]

        header = ["AUROC / ACC", "`logprob`", "In-domain", "Within its group", "Across groups", "Paper's ACC"]
        return table(header, map(row, published.TRANSFER))

    def unseen(self) -> str:
        def estimates(own: Answers) -> list[Estimate | None]:
            name = "from-all-others"
            errors = [own.figure(name, "ece"), own.figure(f"{name}-calibrated", "ece")]
            return [own.figure(name), own.gain(name), *errors]

        found = {DATASETS[name]: estimates(own) for name, own in self.datasets.items()}
        found["Mean"] = [mean(list(column)) for column in zip(*found.values(), strict=True)]
        rows = (
            [name, number(a), spread(gain, "+"), *map(number, e)] for name, (a, gain, *e) in found.items()
        )
        return table(["Never seen", "AUROC", "Gain over `logprob`", "ECE", "ECE after `calibrate`"], rows)

    def states(self) -> str:
        def row(name: str) -> list[str]:
            theirs = float(np.mean(published.STATE_TYPES[name])) if name in published.STATE_TYPES else None
            label = name.replace("-", ": ", 1).replace("+", ", ")
            return [label, *self._by_task(name), self._mean(name, "accuracy"), number(theirs)]

        return table(["AUROC", *TASKS.values(), "Mean", "Mean ACC", "Paper's"], map(row, ablations.STATES))

    def labels(self) -> str:
        names = {f"rows-{count}": f"{count} rows" for count in ablations.LABELLED_ROWS}
        names |= {"probe": "All rows", "no-contrastive": "All rows, no contrastive loss"}
        rows = (
            [
                label,
                *self._by_task(name),
                spread(mean([t.gain(name) for t in self.tasks]), "+"),
                self._mean(name, "ece"),
            ]
            for name, label in names.items()
        )
        return table(["AUROC", *TASKS.values(), "Mean", "Gain over `logprob`", "Mean ECE"], rows)

    def halueval(self) -> str:
        found = [Answers(self.folder, f"halueval/{kind}") for kind in KINDS]
        rows = (
            [
                name,
                *(f"{spread(own.figure(name, 'accuracy'))} / {number(own.figure(name))}" for own in found),
                ", ".join(map(number, published.HALUEVAL.get(name, [None]))),
            ]
            for name in DETECTORS
        )
        return table(["ACC / AUROC", "QA", "Dialogue", "Summarisation", "Paper's ACC"], rows)

    def _task(self, index: int, dataset: str) -> str:
        own = self.datasets[dataset]
        if "logprob" not in own.cells:
            return f"### {TASKS[dataset]}\n\nNot computed."
        overall = own.together(own.rows("logprob"))
        rows = (
            [
                f"`{name}`",
                str(own.rows(name)),
                *(spread(own.figure(name, figure)) for figure in ("auroc", "ece", "accuracy", "brier")),
                spread(own.gain(name), "+"),
                " / ".join(map(number, published.METHODS[name][index])) if name in published.METHODS else "–",
            ]
            for name in METHODS
            if name in own.cells
        )
        header = [
            "Method",
            "Rows",
            "AUROC",
            "ECE",
            "ACC",
            "Brier",
            "Gain over `logprob`",
            "Paper's ACC / ECE",
        ]
        return (
            f"### {TASKS[dataset]}\n\nThe model is right on {overall['answer_accuracy']:.1%}, so the "
            f"majority rate is {number(overall['majority_rate'])}.\n\n{table(header, rows)}"
        )

    def _by_task(self, name: str, figure: str = "auroc") -> list[str]:
        return [*(number(task.figure(name, figure)) for task in self.tasks), self._mean(name, figure)]

    def _mean(self, name: str, figure: str) -> str:
        return number(mean([task.figure(name, figure) for task in self.tasks]))
