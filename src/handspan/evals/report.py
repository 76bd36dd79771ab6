"""What an eval found, as numbers, as text and as JSON."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from handspan.evals.suite import read_threshold

SHOWN_FAILURES = 30


@dataclass(frozen=True)
class Trial:
    """One run of one case."""

    case: int  # its position in the file
    name: str
    line: int
    problems: list[str]
    error: str | None  # the run failed, which is no verdict on the model's choices
    confused: list[tuple[str, str]]
    broken: list[str]  # tools that really ran, and failed
    calls: list[dict[str, Any]]
    answer: Any
    input_tokens: int
    output_tokens: int
    cost: float | None
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def title(self) -> str:
        return f"line {self.line}: {' '.join(self.name.split()):.100}"


@dataclass(frozen=True, repr=False)
class Report:
    label: str
    trials: list[Trial]
    threshold: float | None = None

    @property
    def accuracy(self) -> float:
        """The share of runs that passed every check."""
        return sum(trial.passed for trial in self.trials) / len(self.trials)

    @property
    def confusions(self) -> Counter[tuple[str, str]]:
        """How often the model called the second tool where the first was expected."""
        return Counter(pair for trial in self.trials for pair in trial.confused)

    @property
    def errors(self) -> int:
        return sum(trial.error is not None for trial in self.trials)

    @property
    def input_tokens(self) -> int:
        return sum(trial.input_tokens for trial in self.trials)

    @property
    def output_tokens(self) -> int:
        return sum(trial.output_tokens for trial in self.trials)

    @property
    def cost(self) -> float | None:
        """In US dollars, or None if a model has no known price."""
        costs = [trial.cost for trial in self.trials if trial.input_tokens or trial.output_tokens]
        return None if None in costs else sum(filter(None, costs))

    @property
    def passed(self) -> bool:
        """Whether it reaches the threshold. With none, whether every run came to an end."""
        return not self.errors if self.threshold is None else self._reaches(self.threshold)

    def check(self, threshold: float | str | None = None) -> None:
        """Fail a test unless the accuracy reaches the threshold: this one, the file's, or else 100%."""
        __tracebackhide__ = True  # pytest shows the caller's line
        wanted = self.threshold if threshold is None else read_threshold(threshold)
        wanted = 1.0 if wanted is None else wanted
        if not self._reaches(wanted):
            raise AssertionError(f"The accuracy is below {wanted * 100:g}%.\n{self}")

    def _reaches(self, threshold: float) -> bool:
        return self.accuracy >= threshold - 1e-9

    def to_dict(self) -> dict[str, Any]:
        totals = (
            "label",
            "accuracy",
            "threshold",
            "passed",
            "errors",
            "input_tokens",
            "output_tokens",
            "cost",
        )
        return {name: getattr(self, name) for name in totals} | {
            "confusions": [
                {"expected": expected, "called": called, "count": count}
                for (expected, called), count in self.confusions.most_common()
            ],
            "trials": [asdict(trial) | {"passed": trial.passed} for trial in self.trials],
        }

    def __str__(self) -> str:
        passes = sum(trial.passed for trial in self.trials)
        cost = "cost unknown" if self.cost is None else f"${self.cost:.4f}"
        lines = [
            f"{self.label}: accuracy {self.accuracy:.1%} ({passes} of {len(self.trials)} runs)",
            f"  {self.input_tokens:,} tokens in, {self.output_tokens:,} out, {cost}",
        ]
        if self.errors:
            lines.append(f"  {self.errors} of the runs ended in an error, and count as failed")
        if broken := Counter(name for trial in self.trials for name in trial.broken):
            counts = ", ".join(f"{name} ({count})" for name, count in broken.most_common())
            lines.append(f"  Tools that really ran and failed: {counts}")
        if confusions := self.confusions:
            lines.append("  Expected → called:")
            lines += [f"    {one} → {other}: {count}" for (one, other), count in confusions.most_common()]
        failed = [
            (trials, [each for each in trials if not each.passed]) for trials in self.by_case().values()
        ]
        failed = [(trials, failures) for trials, failures in failed if failures]
        lines += ["  Failed:"] * bool(failed)
        for trials, failures in failed[:SHOWN_FAILURES]:
            times = f" ({len(failures)} of {len(trials)} runs)" if len(trials) > 1 else ""
            lines.append(f"    {trials[0].title}{times}")
            problems = dict.fromkeys(problem for each in failures for problem in each.problems)
            lines += [f"      {' '.join(problem.split())}" for problem in list(problems)[:4]]
        if len(failed) > SHOWN_FAILURES:
            lines.append(f"    and {len(failed) - SHOWN_FAILURES} more, which the JSON report lists")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Report {self.label}: {self.accuracy:.1%} of {len(self.trials)} runs>"

    def by_case(self) -> dict[int, list[Trial]]:
        cases: dict[int, list[Trial]] = {}
        for trial in self.trials:
            cases.setdefault(trial.case, []).append(trial)
        return cases
