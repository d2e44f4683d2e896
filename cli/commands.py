"""What each command does with its arguments, and what it prints."""

import json
import signal
import sys

import tensorflow as tf
from absl.flags import FlagValues

from sestet import envs, experiments, training
from sestet.cli import flag_values, games, log_filter, printing, verdict_text
from sestet.experiments.off_policy_evaluation import estimation
from sestet.training import experiment
from sestet.training.configuration import config, gin_files, threads
from sestet.training.distribution import cluster
from sestet.training.reports import summary
from sestet.training.runs.run_directory import RunDirectory, read_policy
from sestet.training.runs.run_environment import load_environment
from sestet.utils.distribute import devices
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError


def _join_cluster(wanted: int | None) -> tf.distribute.Strategy | None:
    size = cluster.size()
    if wanted not in (None, size):
        raise SestetError(
            f"--workers is {wanted}, but TF_CONFIG lists {size}. Leave the flag out to "
            "join that cluster, or unset TF_CONFIG to start local workers."
        )
    if size == 1:
        return None
    if wanted is None:
        print(f"Waiting for all {size} workers in TF_CONFIG.", file=sys.stderr)
    # Python cannot handle Ctrl-C during the wait, and there is nothing to save yet.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return cluster.join()
    finally:
        signal.signal(signal.SIGINT, previous)


def train(
    agent: str,
    env: str | None = None,
    *,
    flags: FlagValues,
    reducer: Reducer | None = None,
) -> None:
    # This must come first, since a module that a gin file imports may run TensorFlow
    # ops.
    place = reducer.index if reducer else cluster.place_on_machine()
    devices.share_gpus(place, flags.device)
    strategy = reducer or _join_cluster(flags.workers)
    default = experiment.default_run_dir(agent, env, flags.seed, flags.data)
    run_dir = RunDirectory(flags.run_dir or default).path
    overrides = {
        **{f"Run.{name}": x for name, x in flag_values.for_the_run(flags).items()},
        **flag_values.for_the_trainer(flags),
    }
    preset, bindings = experiment.configure(
        agent, env, run_dir, flags.gin_file, flags.gin_param, overrides
    )
    taken = [preset] if preset else []
    trainer, steps = experiment.make_trainer(
        agent, env, run_dir, strategy, taken.append, threads.choose
    )
    chief = trainer.agent.reducer.index == 0
    if chief:
        config.warn_if_unused(bindings)
    if taken and chief:
        print(f"Preset: {taken[0]}", file=sys.stderr)
    with experiment.closing(trainer):
        try:
            trainer.run(steps)
        except (KeyboardInterrupt, SystemExit):
            if chief:
                print(f"Stopped. The same command resumes {run_dir}.", file=sys.stderr)
            raise
    if chief:
        # A planning agent scores higher in training because it searches, so the advice
        # to sample does not apply.
        plans = trainer.agent.data_request.needs_simulator
        print(summary.summarize(run_dir, trainer.eval_sample or plans))


def eval(run_dir: str, flags: FlagValues) -> None:
    policy = read_policy(run_dir, flags.best)
    count = min(flags.episodes, 10)
    options = {"backend": "graph"} if flags.search else {}
    with load_environment(run_dir, flags.env, count, **options) as env:
        is_game = env.roster is not None and games.is_competitive(run_dir)
        if flags.opponent or is_game:
            games.evaluate(policy, env, flags)
            return
        games.refuse_flags(flags, ("opening",), "against an --opponent")
        result = training.evaluate(
            policy, env, flags.episodes, flags.seed, flags.sample, flags.search
        )
    if flags.json:
        print(json.dumps(printing.evaluation(result)))
    else:
        error = result.standard_error
        others = "".join(f"mean {k} {x:.4g}, " for k, x in result.mean_signals.items())
        print(
            f"Mean return {result.mean_return:.2f}, {others}mean length "
            f"{result.mean_length:.1f}, over {result.episodes} episodes of {env.name} "
            f"({env.backend} backend)."
            + ("" if error is None else f" The standard error is {error:.2f}.")
        )
        if len(result.team_returns) > 1:
            print(f"By team: {printing.by_team(result)}.")


def export(run_dir: str, out: str, flags: FlagValues) -> None:
    with log_filter.held_back(SestetError):
        names = "format", "best", "last", "versioned", "quantize", "team"
        written = training.export(run_dir, out, **flag_values.values(flags, *names))
    for each in written.get("teams", {"": written}).values():
        print(
            f"Wrote {out if each is written and not flags.versioned else each['path']}."
        )
        if changes := each.get("quantized"):
            print(
                f"Quantising changes {changes['differing']:.2%} of the actions, over "
                f"{changes['observations']:,} observations from {changes['on']}."
            )


def plot(*run_dirs: str, flags: FlagValues) -> None:
    training.plot(run_dirs, flags.out, flags.metric)
    print(f"Wrote {flags.out}.")


def play(run_dir: str, flags: FlagValues) -> None:
    if flags.out is None and (flags.seat or games.is_competitive(run_dir)):
        games.play(run_dir, flags)
        return
    games.refuse_flags(flags, ("seat", "search"), "to a game in the terminal")
    options = flag_values.values(flags, "env", "best", "seed", "sample")
    out = flags.out or "episode.gif"
    score = training.play(run_dir, out, **options)
    print(
        f"Wrote {out}: {score.mean_length:.0f} steps, return {score.mean_return:.2f}."
    )


def record(run_dir: str, out: str, flags: FlagValues) -> None:
    policy = read_policy(run_dir, flags.best)
    options = flag_values.values(flags, "episodes", "steps", "sample", "seed")
    count = min(flags.episodes or 10, 10)
    with load_environment(run_dir, flags.env, count) as env:
        score = training.record(policy, env, out, **options)
    print(
        f"Wrote {out}: {round(score.mean_length * score.episodes):,} steps in "
        f"{score.episodes:,} episodes, with a mean return of {score.mean_return:.2f}."
    )


def estimate(run_dir: str, flags: FlagValues) -> None:
    gin_files.parse_all(flags.gin_file, flags.gin_param)
    options = flag_values.values(flags, "sample", "best", "discount", "seed", "report")
    with config.plain_errors():
        table = training.Table(flags.data)
    found = estimation.evaluate(run_dir, table, **options)
    if flags.report:
        print(f"Wrote {flags.report}.", file=sys.stderr)
    if flags.json:
        print(json.dumps(printing.plain(found.estimates)))
    else:
        print(verdict_text.render(found))


def trust(run_dir: str, flags: FlagValues) -> None:
    training.trust(run_dir)
    print(f"Signed {run_dir} as your own.")


def check_env(env: str, flags: FlagValues) -> int:
    gin_files.parse_all(flags.gin_file, flags.gin_param)
    faults = envs.check(env, flags.backend)
    print("\n".join(f"- {fault}" for fault in faults) or f"No faults found in {env}.")
    return 1 if faults else 0


def list_agents(flags: FlagValues) -> None:
    rows = [[name, ", ".join(x)] for name, x in experiments.list_agents().items()]
    print(printing.table([["Agent", "Presets"], *rows]))
