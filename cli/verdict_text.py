"""What `sestet estimate` prints."""

import textwrap
from collections.abc import Sequence
from typing import Any

from sestet.cli import printing
from sestet.experiments.off_policy_evaluation import checks, wording
from sestet.experiments.off_policy_evaluation.estimation import Evaluation
from sestet.utils.terminal import printable

_WIDTH = 100


def render(evaluation: Evaluation) -> str:
    """A table with a column for each policy, then the checks, and last the verdict."""
    found, policies = evaluation.estimates, evaluation.by_policy
    columns, constant = list(policies.values()), found.lift.best_constant
    rows = [
        [f"Per {evaluation.unit}, with 95% intervals", *policies],
        ["logged", *[wording.number(found.logged)] * len(columns)],
    ]
    for name in ("ips", "snips", "dm", "dr"):
        rows.append([name, *(_cell(getattr(x, name)) for x in columns)])
    rows.append(["lift over the logs", *(_cell(x.lift[0], True) for x in columns)])
    if constant:
        title = f"lift over always {wording.action(constant.action)}"
        rows.append([title, *(_cell(x.lift[1], True) for x in columns)])
    rows.append(["effective sample", *(f"{x.effective_samples:,.0f}" for x in columns)])
    rows.append(["verdict", *(x.verdict for x in columns)])
    lines = [printing.table(rows), ""]
    for check in found.checks:
        state = "note" if checks.was_skipped(check) else "ok"
        state = state if check.passed else "FAILED"
        lines.append(_wrapped(f"{state:8}{check.name:18}", check.message))
    lines += ["", _wrapped("", found.reason), f"Verdict: {found.verdict}"]
    return printable("\n".join(lines))


def _cell(interval: Sequence[Any] | None, is_difference: bool = False) -> str:
    if interval is None:
        return "none"
    value = (wording.difference if is_difference else wording.number)(interval[0])
    return f"{value} ({wording.span(interval, is_difference)})"


def _wrapped(start: str, text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )
