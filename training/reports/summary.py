"""The last lines of `sestet train`: how the run scored, and what to do next."""

import json
import shlex
from typing import Any

from sestet.training.reports.logs import has_numbers, read_metrics
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory

_FEWEST_EPISODES = 10


def recent_return(lines: list[dict[str, Any]]) -> float | None:
    """The mean return in training, of the last lines that have enough episodes."""
    total = episodes = 0
    for line in reversed(lines):
        if has_numbers(line, "episodes", "episode_return"):
            total += line["episodes"] * line["episode_return"]
            episodes += line["episodes"]
            if episodes >= _FEWEST_EPISODES:
                return total / episodes
    return None


def summarize(run_dir: files.PathLike, sampled: bool) -> str:
    """Describes a run at its last checkpoint; `sampled` is how it was evaluated."""
    run = RunDirectory(run_dir)
    path = run.last_checkpoint("progress.json") / "progress.json"
    progress = json.loads(path.read_text("utf-8"))
    lines = [line for line in read_metrics(run_dir) if has_numbers(line, "step")]
    last = lines[-1].get("eval_return") if lines else None
    quoted = shlex.quote(str(run.path))
    score = "" if last is None else f", evaluated at {_figure(last)}"
    text = [f"{run.path} is at step {progress['step']:,}{score}."]
    if best := progress["best"]:
        text.append(
            f"Its best policy scored {_figure(best['score'])}, at step "
            f"{best['step']:,}. To export it: sestet export {quoted} policy --best"
        )
    if last is None and "data" in run.read()["experiment"]:
        text.append(f"To judge it by other logs: sestet estimate {quoted} --data LOGS")
    trained = None if sampled or last is None else recent_return(lines)
    if (
        last is not None
        and trained is not None
        and trained - last > max(abs(trained), abs(last)) / 2
    ):
        text.append(
            f"The greedy policy scores far below the sampling one, which had "
            f"{_figure(trained)} in training; it may be caught in a loop. Try: sestet "
            f"eval {quoted} --sample. Trainer.eval_sample=True chooses the best by it."
        )
    return "\n".join(text)


def _figure(score: float) -> str:
    return f"{score:.2f}" if abs(score) < 10 else f"{score:.1f}"
