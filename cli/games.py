"""What `eval` and `play` do for a game."""

import json
from typing import Any

from absl.flags import FlagValues

from sestet import training
from sestet.cli import flag_values, printing
from sestet.envs.base import Environment
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError


def is_competitive(run_dir: str) -> bool:
    """Whether the folder is a run that treated its game as zero-sum."""
    run = RunDirectory(run_dir)
    return run.exists() and bool(run.read()["experiment"].get("self_play"))


def refuse_flags(flags: FlagValues, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if flags[name].present:
            raise SestetError(f"--{name} applies only {reason}.")


def evaluate(policy: Any, env: Environment, flags: FlagValues) -> None:
    opponent = flags.opponent or "random"
    options = flag_values.values(flags, "seed", "sample", "search", "opening")
    games = training.play_match(policy, env, opponent, flags.episodes, **options)
    total = {name: getattr(games, name) for name in ("wins", "draws", "losses")}
    if flags.json:
        more = {"seats": printing.plain(dict(games.seats)), "opening": games.opening}
        found = {"opponent": opponent} | total | more | printing.evaluation(games)
        print(json.dumps(found))
        return
    rows = [*games.seats.items(), ("all", total.values())]
    print(f"{games.episodes:,} games of {env.name} against {opponent}:")
    print(printing.table([["", *total], *([k, *map(str, x)] for k, x in rows)]))
    error = games.standard_error
    print(
        f"Mean return {games.mean_return:.2f}"
        + "".join(f", mean {name} {x:.4g}" for name, x in games.mean_signals.items())
        + ("." if error is None else f". The standard error is {error:.2f}.")
    )
    if games.opening:
        print(f"The first {games.opening} moves of each game were random.")


def play(run_dir: str, flags: FlagValues) -> None:
    options = flag_values.values(flags, "env", "best", "seed", "sample", "search")
    if training.play_in_terminal(run_dir, seat=flags.seat or 0, **options) is None:
        print("The game was left unfinished.")
