"""Whether one report of an eval is better than another, or only luckier."""

import math
from dataclasses import dataclass

from handspan.evals.report import SHOWN_FAILURES, Report, Trial
from handspan.types.errors import ConfigError


@dataclass(frozen=True)
class Comparison:
    first: str
    second: str
    difference: float  # the second's accuracy less the first's
    better: list[str]  # the cases that the second passes more often
    worse: list[str]
    p_value: float  # how often chance alone would split the cases at least this unevenly

    def __str__(self) -> str:
        verdict = "chance could explain that" if self.p_value > 0.05 else "unlikely to be chance"
        lines = [
            f"{self.second} against {self.first}: {self.difference * 100:+.1f} points",
            f"  cases: {len(self.better)} better, {len(self.worse)} worse; "
            f"{verdict} (p = {self.p_value:.2g})",
        ]
        lines += [f"    + {title}" for title in self.better[:SHOWN_FAILURES]]
        lines += [f"    - {title}" for title in self.worse[:SHOWN_FAILURES]]
        return "\n".join(lines)


def compare(first: Report, second: Report) -> Comparison:
    """A sign test over cases. Repeats of one case are not independent, so they count as one."""
    before, after = first.by_case(), second.by_case()
    if [trials[0].name for trials in before.values()] != [trials[0].name for trials in after.values()]:
        raise ConfigError("These reports are of different cases. Compare two runs of one eval file.")
    changes = [(trials[0].title, _rate(after[case]) - _rate(trials)) for case, trials in before.items()]
    better = [title for title, change in changes if change > 0]
    worse = [title for title, change in changes if change < 0]
    changed = len(better) + len(worse)
    tail = sum(math.comb(changed, count) for count in range(min(len(better), len(worse)) + 1))
    p_value = min(1.0, 2 * tail / 2**changed)
    return Comparison(first.label, second.label, second.accuracy - first.accuracy, better, worse, p_value)


def _rate(trials: list[Trial]) -> float:
    return sum(trial.passed for trial in trials) / len(trials)
