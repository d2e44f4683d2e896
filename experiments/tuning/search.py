"""Running trials, and scoring the best one on seeds that the search never saw."""

import dataclasses
import json
import pathlib
import statistics
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import filelock

from sestet import agents
from sestet.experiments import comparison, intervals, recipes, sweeping
from sestet.experiments.intervals import Interval
from sestet.experiments.off_policy_evaluation.estimation import estimate
from sestet.experiments.process_pool import Pool
from sestet.experiments.recipes import Recipe
from sestet.experiments.tuning import search_spaces
from sestet.experiments.tuning.studies import Study
from sestet.training import experiment
from sestet.training.configuration import gin_files as gin_texts
from sestet.training.reports import final_scores
from sestet.training.reports.logs import read_metrics
from sestet.training.reports.progress import Progress
from sestet.training.runs import files
from sestet.utils.errors import SestetError, import_extra
from sestet.utils.settings import Count, require

_ESTIMATE = "estimate"


class Tuned(NamedTuple):
    """The best hyperparameters that `tune` found.

    Attributes:
        path: The gin file that binds them.
        settings: Their values, by gin name.
        metric: The metric that was scored.
        trial_score: The best trial's score, which is biased upward by its selection.
        score: The interquartile mean on fresh seeds.
    """

    path: pathlib.Path
    settings: dict[str, Any]
    metric: str
    trial_score: float
    score: Interval


def tune(
    agent: str,
    env: str | None = None,
    *,
    run_dir: files.PathLike,
    trials: int = 20,
    seeds: int = 2,
    space: Mapping[str, Any] | files.PathLike | None = None,
    storage: str | None = None,
    metric: str | None = None,
    eval_data: files.PathLike | None = None,
    jobs: int | None = None,
    progress: bool = True,
    gin_files: Sequence[files.PathLike] = (),
    gin_params: Sequence[str] = (),
    **flags: Any,
) -> Tuned:
    """Tunes hyperparameters, writes `run_dir`/best.gin, and scores it on new seeds.

    With a `cost_limit`, a run's score is that of its last evaluation within the limit.
    A trial fails if one of its runs has no such evaluation.

    Args:
        agent: As for `prepare`.
        env: As for `prepare`.
        run_dir: The folder for all the runs. An existing search there is resumed.
        trials: The number of trials, over all processes together.
        seeds: The number of seeds in each trial, counting up from the flag `seed`.
        space: The search space: by gin name, a list of choices or a dict of "low",
            "high" and "log"; or a file that binds those. By default the agent's own.
        storage: A database's URL, or a journal file, for processes to share a search.
        metric: As for `compare`.
        eval_data: Other logs, on which off-policy evaluation scores each policy.
        jobs: As for `sweep`.
        progress: As for `sweep`.
        gin_files: As for `prepare`.
        gin_params: As for `prepare`.
        **flags: As for `prepare`.
    """
    require(Count, trials=trials, seeds=seeds)
    import_extra("optuna", "Tuning", "tune")
    recipe, first = (
        Recipe.of(agent, env, gin_files, gin_params, flags),
        flags.get("seed") or 0,
    )
    if metric is None and (eval_data or env):
        metric = _ESTIMATE if eval_data else "eval_return"
    folder = sweeping.folder_for_runs(run_dir)
    with Pool(jobs, max(trials, comparison.FEWEST_SEEDS)) as pool:
        usual = pool.call(
            search_spaces.left_open, recipe
        )  # It also checks the settings.
        metric = metric or pool.call(_loss_as_metric, agent)
        search = _Search(
            pool,
            recipe,
            search_spaces.checked(usual if space is None else space),
            range(first, first + seeds),
            metric,
            eval_data and str(eval_data),
            Progress(trials, progress),
        )
        study = Study(storage, search.claim(folder), folder, trials, first)
        failures = [x for own in pool.map(search.run, [study] * pool.size) for x in own]
        # Of several processes, the last to get here knows the winner.
        with filelock.FileLock(folder / "best.lock"):
            if (best := study.best()) is None:
                raise SestetError(f"No trial has succeeded. {''.join(failures[:1])}")
            return search.crown(best, folder, progress)


def _loss_as_metric(agent: str) -> str:
    """In a pool's process: "held_out_loss", if it measures this agent's policy."""
    supervised = agents.BC, agents.LinUCB, agents.LinearThompson, agents.NeuralLinear
    if not issubclass(experiment.find_agent(agent), supervised):
        raise SestetError(
            f"The loss of {agent} does not say how good its policy is, so a search "
            "needs an environment, or other logs as --eval_data. To tune on the loss "
            "anyway, give --metric held_out_loss."
        )
    return "held_out_loss"


def _estimated(run_dir: pathlib.Path, data: str) -> float:
    """The doubly robust estimate, or the direct one if the effective sample is low."""
    found = estimate(run_dir, data)
    chosen = found.dr if (found.effective_samples or 0) >= 100 else found.dm
    if (chosen := chosen or found.snips) is None:
        raise SestetError(f"{data} gives no estimate of the policy.")
    return chosen.value


@dataclasses.dataclass
class _Search:
    pool: Pool
    recipe: Recipe
    space: search_spaces.Space
    seeds: range
    metric: str
    eval_data: Any
    screen: Progress

    def __post_init__(self) -> None:
        for name in self.space:
            sweeping.require_free(name, self.recipe)
        self._sign = final_scores.sign_of(self.metric)

    def claim(self, folder: pathlib.Path) -> str:
        """Claims `folder`, and returns a study name that hashes the search's setup."""
        recipe = self.recipe
        texts = [gin_texts.values_in_file(pathlib.Path(x)) for x in recipe.gin_files]
        flags = {k: x for k, x in sorted(recipe.overrides.items()) if k != "Run.device"}
        parts = texts, recipe.gin_params, flags, self.space, self.seeds, self.metric
        mark = zlib.crc32(repr((*parts, self.eval_data)).encode())
        name, path = (
            f"{recipe.agent.lower()} {recipe.env or 'logs'} {mark:08x}",
            folder / "study.json",
        )
        with files.writing(folder), filelock.FileLock(folder / "study.lock"):
            if path.exists() and json.loads(path.read_bytes())["name"] != name:
                raise SestetError(
                    f"{folder} holds another search. Choose another folder, or repeat "
                    "its settings; only the number of trials may change."
                )
            files.write_json(path, {"name": name})
            (folder / "trials").mkdir(exist_ok=True)
        return name

    def run(self, study: Study) -> list[str]:
        """Runs trials until there are enough. Returns the failures' messages."""
        failures = []
        for trial, folder in study.trials():
            values = search_spaces.draw(self.space, trial)
            trial.set_user_attr("bindings", recipes.as_bindings(values))
            try:
                outcome = self._try(trial, values, folder)
                said = (
                    outcome
                    if isinstance(outcome, str)
                    else f"{self._sign * outcome:.4g}"
                )
            except SestetError as error:
                outcome, said = "failed", f"failed: {error}"
                failures.append(f"Trial {trial.number} {said}")
            study.end(trial, "void" if self.pool.is_closed else outcome)
            if self.pool.is_closed:
                break
            self.screen.say(f"Trial {trial.number}: {said}")
        return failures

    def _try(
        self, trial: Any, values: dict[str, Any], folder: pathlib.Path
    ) -> float | str:
        """A trial's mean score, signed so that higher is better; or "pruned"."""
        scores: list[float] = []
        verdicts: list[bool] = []

        def judge(line: dict[str, float]) -> bool:
            if self.metric in line and line[self.metric] == line[self.metric]:
                # A score over the limit must not get other trials pruned.
                counts = not final_scores.of_line(line, self.metric).is_over
                if counts:
                    so_far = statistics.mean([*scores, self._sign * line[self.metric]])
                    trial.report(so_far, len(verdicts))
                verdicts.append(counts and trial.should_prune())
            return any(verdicts)

        for seed in self.seeds:
            recipe, run_dir = self.recipe.varied(values, seed), folder / f"seed-{seed}"
            self.pool.call(recipes.train, recipe, run_dir, answer=judge)
            if any(verdicts):
                return "pruned"
            scores.append(self._sign * self._score(run_dir))
        return statistics.mean(scores)

    def _score(self, run_dir: pathlib.Path) -> float:
        if self.metric == _ESTIMATE:
            return self.pool.call(_estimated, run_dir, self.eval_data)
        final = final_scores.of_run(read_metrics(run_dir), self.metric)
        if final is None:
            raise SestetError(f"It has not logged {self.metric!r}. Choose a --metric.")
        if final.is_over:
            raise SestetError(
                f"{run_dir} never kept to its cost_limit of {final.limit:g}. Give the "
                "runs more steps."
            )
        return final.score

    def crown(self, best: Any, folder: pathlib.Path, progress: bool) -> Tuned:
        """Writes the best trial's settings, with the user's own, and scores them."""
        recipe, bindings = self.recipe, best.user_attrs["bindings"]
        flags = {
            k: x
            for k, x in recipe.overrides.items()
            if k in ("Run.steps", "Run.num_envs", "Run.preset", "Run.team_agents")
        }
        lines = [
            f"include {str(pathlib.Path(x).resolve())!r}" for x in recipe.gin_files
        ]
        lines += [*recipes.as_bindings(flags), *recipe.gin_params, *bindings, ""]
        with files.writing(folder):
            files.replace_file(folder / "best.gin", "\n".join(lines))
        values = gin_texts.values_in("\n".join(bindings), "The best trial")
        fresh = range(self.seeds.stop, self.seeds.stop + comparison.FEWEST_SEEDS)
        place = folder / "best" / str(best.number)
        members = [sweeping.Member(place / f"seed-{x}", x, values) for x in fresh]
        for member in sweeping.train_all(self.pool, recipe, members, progress):
            if member.error:
                raise SestetError(
                    f"The best trial fails in {member.run_dir}: {member.error}"
                )
        scores = list(self.pool.map(self._score, [x.run_dir for x in members]))
        score = intervals.bootstrap(intervals.interquartile_mean, scores)
        return Tuned(
            folder / "best.gin", values, self.metric, self._sign * best.value, score
        )
