"""Results as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from sestet.experiments import Estimates


def plain(result: Any) -> Any:
    """Named tuples as dicts, at any depth."""
    if hasattr(result, "_asdict"):
        return {name: plain(part) for name, part in result._asdict().items()}
    return list(map(plain, result)) if isinstance(result, list) else result


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def estimates(found: Estimates) -> str:
    rows = [["", "return", "95% interval"], ["logged", f"{found.logged:.4g}", ""]]
    for name in ("ips", "snips", "dm", "dr"):
        if x := getattr(found, name):
            rows.append([name, f"{x.value:.4g}", f"{x.low:.4g} to {x.high:.4g}"])
    if found.effective_samples is None:
        return table(rows)
    return f"{table(rows)}\nThe effective sample is {found.effective_samples:,.1f}."
