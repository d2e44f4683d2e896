"""The commands for many runs."""

import json
import shlex
from typing import Any

from absl.flags import FlagValues

from sestet import experiments
from sestet.cli import flag_values, printing
from sestet.experiments import comparison, recipes
from sestet.training import experiment
from sestet.training.configuration import gin_files
from sestet.training.reports import final_scores
from sestet.training.reports.logs import read_metrics
from sestet.utils.errors import SestetError


def _shared(
    command: str, agent: str, env: str | None, flags: FlagValues
) -> dict[str, Any]:
    usual = experiment.default_run_dir(agent, env, command, flags.data)
    for_the_trainer = recipes.as_bindings(flag_values.for_the_trainer(flags))
    return flag_values.for_the_run(flags) | {
        "run_dir": flags.run_dir or usual,
        "gin_files": flags.gin_file,
        "gin_params": [*flags.gin_param, *for_the_trainer],
        **flag_values.values(flags, "seeds", "jobs"),
    }


def sweep(agent: str, env: str | None = None, *, flags: FlagValues) -> None:
    grid: dict[str, Any] = {}
    for text in flags.grid:
        more = gin_files.values_in(text, f"--grid {text!r}")
        for name in more.keys() & grid.keys():
            raise SestetError(f"--grid has {name} twice.")
        grid |= more
    members = experiments.sweep(
        agent, env, grid=grid, **_shared("sweep", agent, env, flags)
    )
    ended = [x.run_dir for x in members if not x.error]
    logs = list(map(read_metrics, ended))
    metric = comparison.usual_metric(logs)
    if any(final_scores.of_run(lines, metric) for lines in logs):
        print(printing.standings(experiments.compare(ended)))
    if failed := [x for x in members if x.error]:
        raise SestetError(
            f"{len(failed)} of {len(members)} runs failed; the same command tries them "
            f"again. {failed[0].run_dir}: {str(failed[0].error).splitlines()[-1]}"
        )


def tune(agent: str, env: str | None = None, *, flags: FlagValues) -> None:
    own = flag_values.values(flags, "trials", "space", "storage", "metric", "eval_data")
    best = experiments.tune(agent, env, **own, **_shared("tune", agent, env, flags))
    print("\n".join(recipes.as_bindings(best.settings)))
    value, low, high = best.score
    print(
        f"On fresh seeds, its {best.metric} is {value:.4g} ({low:.4g} to {high:.4g}); "
        f"in its trial, {best.trial_score:.4g}. To train with these hyperparameters: "
        f"--gin_file {shlex.quote(str(best.path))}"
    )


def compare(*run_dirs: str, flags: FlagValues) -> None:
    found = experiments.compare(run_dirs, metric=flags.metric, out=flags.out)
    print(
        json.dumps(printing.plain(found)) if flags.json else printing.standings(found)
    )
