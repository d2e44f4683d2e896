"""The results of off-policy evaluation as one self-contained HTML page."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sestet.experiments.off_policy_evaluation import checks, wording
from sestet.experiments.off_policy_evaluation.breakdown import (
    Breakdown,
    Segment,
    Support,
)
from sestet.experiments.off_policy_evaluation.replaying import GREEDY, SERVED
from sestet.experiments.off_policy_evaluation.report_style import STYLE
from sestet.experiments.off_policy_evaluation.results import Check, Estimates
from sestet.utils.terminal import printable

_HEADLINES = {
    "better": "Better than the logs",
    "worse": "Worse than the logs",
    "unclear": "Unclear: no difference is shown",
    "unsupported": "Unsupported: these logs cannot judge the policy",
}
_POLICIES = {
    GREEDY: ("Greedy policy", "always takes the action that it rates best"),
    SERVED: ("Served policy", "also explores, so that its logs can judge the next one"),
}
_QUESTIONS = {
    "leakage": "Was every column known before the decision?",
    "unseen_rows": "Are these rows new to the policy?",
    "propensities": "Do we know how the logged actions were chosen?",
    "overlap": "Did the logs try what the policy does?",
    "effective_sample": "Is there enough evidence?",
    "agreement": "Do different methods agree?",
    "drift": "Do these logs look like the training data?",
}
_ESTIMATORS = {
    "dr": ("Doubly robust", "The model, corrected by reweighting. The lifts use it"),
    "ips": ("Inverse propensity scoring", "Reweights the logged rewards"),
    "snips": ("Self-normalised", "Likewise, with weights that average 1"),
    "dm": ("Direct method", "A model alone. The interval leaves out its errors"),
}
_FEW_ROWS = 30


class Subject(NamedTuple):
    """What was judged.

    Attributes:
        run: The run directory, if the policy came from one.
        data: The name of the logs.
        size: How many of `unit` they have.
        unit: "decision" or "episode".
        judged: The policy that the verdict is for, `GREEDY` or `SERVED`.
    """

    run: str | None
    data: str
    size: int
    unit: str
    judged: str


class _Markup(str):
    """HTML that `_tag` made. Every other string is escaped as text."""


def _tag(name: str, *children: Any, **attributes: str) -> _Markup:
    """An element, such as `p` or, with classes, `p.note`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(f' {key}="{_text(x)}"' for key, x in attributes.items())
    inner = "".join(x if isinstance(x, _Markup) else _text(x) for x in children)
    return _Markup(f"<{name}{written}>{inner}</{name}>")


def _text(value: Any) -> str:
    return html.escape(printable(value))


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def render(
    subject: Subject, by_policy: Mapping[str, Estimates], choices: Breakdown
) -> str:
    found = by_policy[subject.judged]
    title = f"Off-policy evaluation of {subject.run or 'a policy'} on {subject.data}"
    body = _tag(
        "main",
        _verdict(subject, title, found),
        _lifts(subject, by_policy),
        _choices(choices),
        _overlap(subject, choices),
        _tag("section", _tag("h2", "Checks"), *map(_check, found.checks)),
        _estimators(subject, by_policy),
        _tag(
            "footer",
            f"Estimated by Sestet from {subject.size:,} logged {subject.unit}s. The "
            "intervals allow for chance in these logs, and not for changes to come.",
        ),
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"{_tag('title', title)}\n<style>{STYLE}</style></head>\n"
        f"<body>{body}</body></html>\n"
    )


def _verdict(subject: Subject, title: str, found: Estimates) -> _Markup:
    def tile(label: str, value: str, note: str) -> _Markup:
        return _tag("div", _tag("small", label), _tag("b", value), _tag("small", note))

    parts = [
        _tag("p.note", title),
        _tag("h1", _HEADLINES[found.verdict]),
        _tag("p.reason", found.reason),
    ]
    own, lift, each = found.dr or found.ips, found.lift.logged, f"per {subject.unit}"
    if own and found.verdict != "unsupported":
        change = f"{wording.span(lift, True)} {each}"
        size, label = wording.difference(lift.value), "Lift"
        if found.verdict != "unclear" and min(found.logged, own.value) > 0:
            label += f" of {lift.value / found.logged:+.0%}"
        policy = f"{_POLICIES[subject.judged][0]} would earn"
        tiles = [
            tile("The logs earned", wording.number(found.logged), each),
            tile(policy, wording.number(own.value), f"{wording.span(own)} {each}"),
            tile(label, size, change),
        ]
        parts.append(_tag("div.tiles", *tiles))
    return _tag(f"section.verdict.{found.verdict}", *parts)


def _lifts(subject: Subject, by_policy: Mapping[str, Estimates]) -> _Markup:
    lifts = [x for found in by_policy.values() for x in found.lift if x]
    low, high = min(0, *(x.low for x in lifts)), max(0, *(x.high for x in lifts))

    def place(value: float) -> float:
        return 4 + 92 * (value - low) / (high - low) if high > low else 50

    def row(title: str, note: str, lift: Any, is_supported: bool) -> _Markup:
        tone = "better" if lift.low > 0 else "worse" if lift.high < 0 else "unclear"
        start, width = place(lift.low), place(lift.high) - place(lift.low)
        plot = _tag(
            "div.plot",
            _tag("i.zero", style=f"left:{place(0):.1f}%"),
            _tag("i.range", style=f"left:{start:.1f}%;width:{width:.1f}%"),
            _tag("i.point", style=f"left:{place(lift.value):.1f}%"),
        )
        value = _tag("b", wording.difference(lift.value))
        return _tag(
            f"div.lift.{tone if is_supported else 'unclear'}",
            _tag("div", title, _tag("small", note)),
            plot,
            _tag("div", value, _tag("small", wording.span(lift, True))),
        )

    parts = [
        _tag("h2", f"Lift per {subject.unit}"),
        _tag(
            "p.note",
            "The dot is the estimate, and the bar its 95% interval. A bar wholly to "
            "the right of the dashed line at zero shows a gain.",
        ),
    ]
    for name, found in by_policy.items():
        title, note = _POLICIES[name]
        parts.append(_tag("h3", title, _tag("small", f"It {note}.")))
        if not (is_supported := found.verdict != "unsupported"):
            failed = next(x.name for x in found.checks if not x.passed)
            alert = (
                f"Do not rely on these numbers: the {failed.replace('_', ' ')} check"
            )
            parts.append(_tag("p.alert", f"{alert} failed."))
        logged, constant = found.lift
        parts.append(row("Over the logs", "What was done", logged, is_supported))
        if constant:
            always = f"Always choosing {wording.action(constant.action)}"
            title = "Over the best constant"
            parts.append(row(title, always, constant, is_supported))
    return _tag("section", *parts)


def _choices(choices: Breakdown) -> _Markup:
    def bar(kind: str, shares: Sequence[float]) -> _Markup:
        pieces = [
            _tag(
                f"span.c{i}",
                _percent(share) if share >= 0.12 else "",
                style=f"flex:{share:.4f} 1 0",
                title=f"{name}: {_percent(share)}",
            )
            for i, (name, share) in enumerate(zip(choices.actions, shares, strict=True))
            if share > 0
        ]
        return _tag(f"div.bar.{kind}", *pieces)

    def row(segment: Segment) -> _Markup:
        size = f"{_percent(segment.share)} of rows" if segment.share < 1 else ""
        return _tag(
            "div.segment",
            _tag("div", _tag("bdi", segment.title), _tag("small", size)),
            _tag(
                "div.pair",
                _tag("small", "Policy"),
                bar("policy", list(segment.policy)),
                _tag("small", "Logs"),
                bar("logs", list(segment.logs)),
            ),
        )

    keys = [
        _tag("span", _tag(f"i.c{i}"), _tag("bdi", name))
        for i, name in enumerate(choices.actions)
    ]
    note = "No single column explains the policy's choices."
    if choices.overall.policy.max() > 0.999:
        note = "The policy makes the same choice for everyone."
    elif choices.by_column:
        note = "These are the columns that best explain the policy's choices."
    parts = [_tag("h2", "What the policy picks, and for whom"), _tag("p.note", note)]
    parts += [_tag("div.legend", *keys), row(choices.overall)]
    for column, segments in choices.by_column.items():
        parts += [_tag("h3", "By ", _tag("bdi", column)), *map(row, segments)]
    return _tag("section", *parts)


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> _Markup:
    head = _tag("tr", *(_tag("th", x) for x in header))
    body = (_tag("tr", *(_tag("td", x) for x in row)) for row in rows)
    return _tag("table", head, *body)


def _overlap(subject: Subject, choices: Breakdown) -> _Markup:
    def row(x: Support) -> list[Any]:
        tone, word = "better", "Good"
        if not x.is_covered:
            tone, word = "worse", "Gaps" if x.matches else "None"
        elif x.effective_samples < _FEW_ROWS:
            tone, word = "unsupported", "Thin"
        shares = _percent(x.policy), _percent(x.logs)
        state = _tag(f"span.state.{tone}", word)
        return [_tag("bdi", x.action), *shares, f"{x.effective_samples:,.0f}", state]

    note = (
        "Only rows on which the logs did what the policy would do are evidence. The "
        "effective sample is how many rows of equal weight those are worth. Overlap "
        f"is thin below {_FEW_ROWS}, and has gaps if the logs could not have taken the "
        "action on some of the policy's rows."
    )
    if choices.rows < subject.size:
        note += f" These counts are from a sample of {choices.rows:,} rows."
    header = "Action", "Policy picks", "Logs picked", "Effective sample", "Overlap"
    parts = [_tag("h2", "Overlap for each action"), _tag("p.note", note)]
    parts.append(_table(header, [row(x) for x in choices.support if x.policy]))
    if unused := [x.action for x in choices.support if not x.policy]:
        names = [part for x in unused for part in (", ", _tag("bdi", x))][1:]
        parts.append(_tag("p.note", "The policy never picks: ", *names, "."))
    return _tag("section", *parts)


def _check(check: Check) -> _Markup:
    tone, word = ("better", "✓ Passed") if check.passed else ("worse", "✗ Failed")
    if checks.was_skipped(check):
        tone, word = "unsupported", "! Note"
    text = _tag("div", _tag("b", _QUESTIONS[check.name]), _tag("p.note", check.message))
    return _tag("div.check", _tag(f"div.state.{tone}", word), text)


def _estimators(subject: Subject, by_policy: Mapping[str, Estimates]) -> _Markup:
    def cell(interval: Any) -> Any:
        if interval is None:
            return "None"
        note = _tag("small", wording.span(interval))
        return _tag("div", wording.number(interval.value), note)

    rows = [
        [
            _tag("div", title, _tag("small", note)),
            *(cell(getattr(x, name)) for x in by_policy.values()),
        ]
        for name, (title, note) in _ESTIMATORS.items()
    ]
    sizes = [f"{x.effective_samples:,.0f}" for x in by_policy.values()]
    header = ["Method", *(_POLICIES[name][0] for name in by_policy)]
    logged = wording.number(by_policy[subject.judged].logged)
    return _tag(
        "section",
        _tag("h2", "The estimates in full"),
        _tag("p.note", f"Reward per {subject.unit}. The logs earned {logged}."),
        _table(header, [*rows, ["Effective sample", *sizes]]),
    )
