"""The parts of `scores.py` that run ops, and so run in other processes."""

import statistics
from typing import Any

from sestet import envs, experiments, training
from sestet.training.compiling.compilation import Mode
from sestet.training.configuration import bindings, presets
from sestet.training.evaluation import scoring


def preset_text(agent: str, name: str) -> str:
    if not (preset := presets.for_environment(agent, name)):
        with envs.load(name) as env:
            preset = presets.for_kind(agent, env)
    return preset.read_text() if preset else ""


def score(
    name: str, backend: str, episodes: int, metric: str, member: experiments.Member
) -> dict[str, Any]:
    """Evaluates a run's export as `sestet eval` does."""
    policy = training.load_policy(member.run_dir)
    with envs.load(name, 20, backend) as env:
        evaluator = scoring.Evaluator(policy, env, Mode.GRAPH)
        value = evaluator(episodes, member.seed).mean_return
    if metric == "success":
        value = 100 * evaluator.success_rate
    saved = bindings.values((member.run_dir / "config.gin").read_text())
    figures = {"steps": saved["Run.steps"], "seed": member.seed}
    figures["score"] = round(value, 1 + (abs(value) < 2))
    lines = training.read_metrics(member.run_dir)
    if kls := [x["final_kl"] for x in lines if "final_kl" in x]:
        figures["median_kl"] = round(statistics.median(kls), 4)
    return figures
