"""The report's opening: what was tested, what the probe caught, and how sure that is."""

import numpy as np

from i2_hf.metrics.result_types import Results, SentenceResults
from i2_hf.metrics.scores import Bools, independent_rows, wilson_interval
from i2_hf.metrics.summary import Outcomes
from i2_hf.report.formatting import RIVALS

ENOUGH = 30  # questions or sources; with fewer, a share can be off by 20 points


def verdict(results: Results | SentenceResults, outcomes: Outcomes, flagged: Bools, unit: str) -> list[str]:
    """A headline, and then the sentences behind it. `unit` names the rows, such as "answers"."""
    counts, ranges, scarce = [], [], []
    for label, rows in (("bad", ~outcomes.correct), ("good", outcomes.correct)):
        hits, groups = flagged[rows], outcomes.groups[rows]
        if len(set(groups)) < ENOUGH:
            lacking = f"{label} {unit}" if len(hits) < ENOUGH else f"sources of {label} {unit}"
            scarce.append(f"There are too few {lacking} to judge the probe.")
        if not rows.any():
            counts.append(f"There were no {label} {unit} to test it on.")
            continue
        verb = "caught" if label == "bad" else "wrongly flagged"
        counts.append(f"It {verb} {hits.sum():,} of {len(hits):,} {label} {unit} ({hits.mean():.0%}).")
        low, high = np.clip(wilson_interval(hits.mean(), np.array(independent_rows(hits, groups))), 0, 1)
        ranges.append(f"{low:.0%} to {high:.0%} of the {label} ones")
    expected = f"On more {unit} like these, expect it to flag {', and '.join(ranges)} (95% intervals)."

    if scarce:
        advice = f"Test it on both good and bad {unit} from at least {ENOUGH} different questions or sources."
        return [scarce[0], " ".join(counts), f"{expected} {advice}"]
    interval = results["intervals"]["auroc"]
    how = "better than chance" if interval and interval[0] > 0.5 else "not clearly better than chance"
    headline = f"The probe tells good {unit} from bad ones {how}, and {_beside_rival(results)}."
    return [headline, " ".join(counts), expected]


def _beside_rival(results: Results | SentenceResults) -> str:
    name, rival = max(results["rivals"].items(), key=lambda item: item[1]["auroc"] or 0)
    low, high = rival["intervals"]["auroc_gain"] or (0, 0)
    how = "better than" if low > 0 else "worse than" if high < 0 else "not clearly better than"
    return f"{how} the best simpler method (“{RIVALS[name]}”)"
