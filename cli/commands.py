"""What each command does with its arguments, and what it prints."""

import json
import pathlib
import sys

from absl.flags import FlagValues

from sestet import envs, training
from sestet.training import experiment


def train(agent: str, env: str, flags: FlagValues) -> None:
    run_dir = pathlib.Path(
        flags.run_dir or experiment.default_run_dir(agent, env, flags.seed)
    )
    overrides = {
        "Run.steps": flags.steps,
        "Run.seed": flags.seed,
        "Run.num_envs": flags.num_envs,
        "Run.backend": flags.backend,
        "Trainer.checkpoint_every": flags.checkpoint_every,
        "Trainer.eager": flags.eager or None,
    }
    preset = experiment.configure(
        agent, env, run_dir, flags.gin_file, flags.gin_param, overrides
    )
    trainer, steps = experiment.make_trainer(agent, env, run_dir)
    if preset:
        print(f"Preset: {preset}", file=sys.stderr)
    with trainer.env:
        try:
            line = trainer.run(steps)
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped. The same command resumes {run_dir}.", file=sys.stderr)
            raise
    score = f", evaluated at {line['eval_return']:.1f}" if "eval_return" in line else ""
    print(f"{run_dir} is at step {trainer.step:,}{score}.")


def eval(run_dir: str, flags: FlagValues) -> None:
    policy = training.load_policy(run_dir, flags.best)
    count = min(flags.episodes, 10)
    with experiment.load_environment(pathlib.Path(run_dir), flags.env, count) as env:
        result = training.evaluate(policy, env, flags.episodes, flags.seed)
    if flags.json:
        print(json.dumps(result._asdict()))
    else:
        print(
            f"Mean return {result.mean_return:.2f}, mean length "
            f"{result.mean_length:.1f}, over {result.episodes} episodes of {env.name} "
            f"({env.backend} backend)."
        )


def export(run_dir: str, out: str, flags: FlagValues) -> None:
    training.export(run_dir, out, flags.format, flags.best)
    print(f"Wrote {out}.")


def check_env(env: str, flags: FlagValues) -> int:
    faults = envs.check(env, flags.backend)
    print("\n".join(f"- {fault}" for fault in faults) or f"No faults found in {env}.")
    return 1 if faults else 0
