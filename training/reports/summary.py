"""The last lines of `sestet train`: how the run scored, and what to do next."""

import json
import shlex

from sestet.training.reports import final_scores
from sestet.training.reports.logs import has_numbers, read_metrics
from sestet.training.runs import files
from sestet.training.runs.run_directory import RunDirectory


def summarize(run_dir: files.PathLike, sampled: bool) -> str:
    """Describes a run at its last checkpoint; `sampled` is how it was evaluated."""
    run = RunDirectory(run_dir)
    path = run.last_checkpoint("progress.json") / "progress.json"
    progress = json.loads(path.read_text("utf-8"))
    lines = [line for line in read_metrics(run_dir) if has_numbers(line, "step")]
    last = lines[-1].get("eval_return") if lines else None
    quoted = shlex.quote(str(run.path))
    score = "" if last is None else f", evaluated at {_figure(last)}"
    if last is not None and has_numbers(lines[-1], "eval_cost"):
        # The costliest team or environment is the one that must keep to a limit.
        cost = final_scores.of_line(lines[-1], "eval_return").cost
        up_to = "" if cost == lines[-1]["eval_cost"] else "up to "
        score += f" with a cost of {up_to}{cost:.4g}"
    limit = lines[-1].get(final_scores.LIMIT) if lines else None
    text = [f"{run.path} is at step {progress['step']:,}{score}."]
    if best := progress["best"]:
        within = "" if limit is None else f" within the cost limit of {limit:g}"
        text.append(
            f"Its best policy{within} scored {_figure(best['score'])}, at step "
            f"{best['step']:,}. To export it: sestet export {quoted} policy --best"
        )
    elif limit is not None:
        text.append(f"It has no best policy: none kept to the cost limit of {limit:g}.")
    if last is None and "data" in run.read()["experiment"]:
        text.append(
            f"For off-policy evaluation on other logs: sestet estimate {quoted} --data "
            "LOGS"
        )
    if last is not None and "eval_win_rate" in lines[-1]:
        wins, losses = (lines[-1][f"eval_{x}_rate"] for x in ("win", "loss"))
        text.append(
            f"Against its fixed opponents, the last policy won {wins:.1%} of the games "
            f"and lost {losses:.1%}. To see each seat: sestet eval {quoted} --opponent "
            "random"
        )
        return "\n".join(text)
    trained = final_scores.recent_mean(lines, "episode_return")
    if (
        not sampled
        and last is not None
        and trained is not None
        and trained - last > max(abs(trained), abs(last)) / 2
    ):
        text.append(
            "The greedy policy scores far below the sampling policy, which had "
            f"{_figure(trained)} in training; it may be caught in a loop. Try: sestet "
            f"eval {quoted} --sample. Trainer.eval_sample=True chooses the best policy "
            "by its score when sampling."
        )
    return "\n".join(text)


def _figure(score: float) -> str:
    return f"{score:.2f}" if abs(score) < 10 else f"{score:.1f}"
