"""The commands and their flags. Importing this does not import TensorFlow."""

import dataclasses
import difflib
import re
import textwrap
from collections.abc import Callable, Sequence

from absl import flags


class UsageError(Exception):
    """The command line is not of a form that the command takes."""


@dataclasses.dataclass(frozen=True)
class Command:
    """A command's arguments, its purpose, and a function that defines its flags."""

    arguments: str
    purpose: str
    define: Callable[[flags.FlagValues], None]


def _count(
    values: flags.FlagValues, name: str, text: str, default: int | None = None
) -> None:
    least = 0 if name in ("seed", "opening") else 1
    flags.DEFINE(_Count(least), name, default, text, values)


def _run(values: flags.FlagValues, seed: str, run_dir: str) -> None:
    """The flags that describe a run."""
    text = "Total environment steps, over all workers. With --data, total updates."
    _count(values, "steps", text)
    _data(values, "Learn offline from these logs, and use ENV only to evaluate")
    text = "Also learn from these episodes: a table, a recording or a Minari dataset."
    flags.DEFINE_string("demonstrations", None, text, values)
    _count(values, "seed", f"{seed}; 0 by default.")
    flags.DEFINE_string("run_dir", None, run_dir, values)
    _count(values, "num_envs", "Parallel environments for each worker.")
    _backend(values, None)
    text = "A new run uses a preset by default; --nopreset uses the code's defaults."
    flags.DEFINE_bool("preset", None, text, values)
    _gin(values, "PPO.learning_rate=1e-3")
    text = "Steps between checkpoints. By default, one is saved every five minutes."
    _count(values, "checkpoint_every", text)
    text = "Such as CPU or GPU:1. By default, only images or wide networks use a GPU."
    flags.DEFINE_string("device", None, text, values)
    flags.DEFINE_bool("eager", False, "Run op by op, for debugging.", values)
    text = "Resume a run with different settings, if they change no variable's shape."
    flags.DEFINE_bool("allow_changes", False, text, values)
    flags.DEFINE_string("start_from", None, "Start from this run's weights.", values)
    for name, text in {
        "best": "With --start_from, load the best weights instead of the last.",
        "encoder_only": "With --start_from, load only the encoder.",
        "freeze_normalizer": "With --start_from, freeze the observation statistics.",
    }.items():
        flags.DEFINE_bool(name, None, text, values)


def _train(values: flags.FlagValues) -> None:
    run_dir = "The run directory, resumed if it exists. Default: runs/AGENT-ENV-SEED."
    _run(values, "The seed of all randomness", run_dir)
    _count(values, "workers", "The number of data-parallel workers on this machine.")
    text = "At each checkpoint, add a numbered SavedModel to this folder."
    flags.DEFINE_string("publish_to", None, text, values)


def _many(values: flags.FlagValues, command: str) -> None:
    _count(values, "jobs", "How many runs train at once; by default one for each core.")
    run_dir = (
        "The folder for all the runs, resumed if it exists. "
        f"Default: runs/AGENT-ENV-{command}."
    )
    _run(values, "The first seed", run_dir)


def _sweep(values: flags.FlagValues) -> None:
    _count(values, "seeds", "Seeds for each point of the grid.", 5)
    text = "Hyperparameter values to try, such as 'PPO.learning_rate=[1e-3, 3e-4]'"
    flags.DEFINE_multi_string("grid", [], text, values)
    _many(values, "sweep")


def _tune(values: flags.FlagValues) -> None:
    _count(values, "trials", "The total number of trials, over all processes.", 20)
    _count(values, "seeds", "The number of seeds for each trial.", 2)
    for name, text in {
        "space": "A file that defines the search space; each agent has a default.",
        "storage": "A database URL or a journal file, for processes to share a search.",
        "eval_data": "Score each trial by off-policy evaluation on these logs.",
    }.items():
        flags.DEFINE_string(name, None, text, values)
    _metric(values)
    _many(values, "tune")


def _compare(values: flags.FlagValues) -> None:
    _metric(values)
    flags.DEFINE_string("out", None, "A .png, .svg or .pdf file to write.", values)
    _json(values)


def _metric(values: flags.FlagValues) -> None:
    text = "Score runs by the last value of this metric; eval_return by default."
    flags.DEFINE_string("metric", None, text, values)


def _eval(values: flags.FlagValues) -> None:
    _count(values, "episodes", "The number of episodes.", 100)
    _policy_on_env(values)
    text = "In a game, the opponent: random, a scripted player's name, or a run."
    flags.DEFINE_string("opponent", None, text, values)
    text = "Random moves that open each game; by default 2 if all games would be equal."
    _count(values, "opening", text)
    flags.DEFINE_bool("search", False, "Search before each move (AlphaZero).", values)
    _json(values)


def _export(values: flags.FlagValues) -> None:
    _best(values)
    text = "Export the last policy even if it is not known to keep to its cost_limit."
    flags.DEFINE_bool("last", False, text, values)
    text = "By default, litert if OUT ends in .tflite, onnx for .onnx, else savedmodel."
    flags.DEFINE_enum("format", None, ["savedmodel", "litert", "onnx"], text, values)
    text = "Add the next numbered version to the folder OUT, for TensorFlow Serving."
    flags.DEFINE_bool("versioned", False, text, values)
    text = "Quantise a LiteRT model's weights, and report how often its actions change."
    flags.DEFINE_enum("quantize", None, ["int8", "float16"], text, values)
    text = "With several teams, export only this team's policy; by default all."
    flags.DEFINE_string("team", None, text, values)


def _plot(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out", "curves.png", "A .png, .svg or .pdf file to write.", values
    )
    flags.DEFINE_string("metric", "episode_return", "The metric to plot.", values)


def _play(values: flags.FlagValues) -> None:
    text = "A .gif or .mp4 file to write; episode.gif by default, except for a game."
    flags.DEFINE_string("out", None, text, values)
    _policy_on_env(values)
    text = "Your seat in a game, as a player's name or index; the first by default."
    flags.DEFINE_string("seat", None, text, values)
    text = "Let the policy search before each move; on by default if it has a search."
    flags.DEFINE_bool("search", None, text, values)


def _record(values: flags.FlagValues) -> None:
    _count(values, "episodes", "The number of episodes to record; 100 by default.")
    _count(
        values, "steps", "The number of transitions to record, instead of --episodes."
    )
    _policy_on_env(values)


def _estimate(values: flags.FlagValues) -> None:
    _data(values, "The logs to evaluate the policy on")
    _best(values)
    text = "Give the verdict on the policy that samples, instead of the greedy policy."
    flags.DEFINE_bool("sample", False, text, values)
    flags.DEFINE_string("report", None, "An HTML file to write the results to.", values)
    flags.DEFINE_float("discount", 1.0, "The discount factor.", 0, 1, values)
    _count(values, "seed", "The seed of the reward model and of the bootstrap.", 0)
    _gin(values, 'Table.reward="click"')
    _json(values)


def _data(values: flags.FlagValues, purpose: str) -> None:
    text = f"{purpose}: a table, a recording or a Minari dataset."
    flags.DEFINE_string("data", None, text, values)


def _gin(values: flags.FlagValues, example: str) -> None:
    flags.DEFINE_multi_string("gin_file", [], "A gin file of settings", values)
    text = f"A gin binding that overrides the files, such as '{example}'"
    flags.DEFINE_multi_string("gin_param", [], text, values)


def _json(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("json", False, "Print the results as JSON.", values)


def _check_env(values: flags.FlagValues) -> None:
    _backend(values, "auto")
    _gin(values, "envs.load.max_players=8")


def _backend(values: flags.FlagValues, default: str | None) -> None:
    choices = ["auto", "graph", "gym", "envpool"]
    flags.DEFINE_enum("backend", default, choices, "Where environments run.", values)


def _best(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("best", False, "Use the best policy, not the last.", values)


def _policy_on_env(values: flags.FlagValues) -> None:
    flags.DEFINE_string("env", None, "Use this environment, not the run's.", values)
    _count(values, "seed", "The seed of the episodes.", 0)
    _best(values)
    flags.DEFINE_bool("sample", False, "Use sampled actions, not greedy ones.", values)


class _Count(flags.ArgumentParser):
    """Reads a whole number, also as 1e6 or 100_000."""

    def __init__(self, least: int) -> None:
        self._least = least

    def parse(self, argument: str) -> int:
        try:
            number = float(argument)
        except ValueError:
            number = -1.0
        if not (self._least <= number <= 2**53 and number.is_integer()):
            raise ValueError(f"expected a whole number, {self._least} or more")
        return int(number)


COMMANDS = {
    "train": Command("AGENT [ENV]", "Train an agent, or resume a run.", _train),
    "eval": Command("DIR", "Evaluate a run's policy.", _eval),
    "export": Command("DIR OUT", "Export a run's policy for deployment.", _export),
    "plot": Command("DIR...", "Draw learning curves, with a band over seeds.", _plot),
    "play": Command("DIR", "Record a video, or play a game against a run.", _play),
    "check-env": Command("ENV", "Check an environment for faults.", _check_env),
    "record": Command("DIR OUT", "Save a policy's episodes as a dataset.", _record),
    "estimate": Command("DIR", "Do off-policy evaluation of a run on logs.", _estimate),
    "sweep": Command(
        "AGENT [ENV]", "Train many seeds, over a grid of hyperparameters.", _sweep
    ),
    "tune": Command("AGENT [ENV]", "Search for the best hyperparameters.", _tune),
    "compare": Command(
        "DIR...", "Rank groups of runs, with confidence intervals.", _compare
    ),
    "trust": Command(
        "DIR",
        "Allow someone else's run to import the code that it names.",
        lambda _: None,
    ),
    "list": Command("", "Show the agents and their presets.", lambda _: None),
}


def _columns(rows: dict[str, str]) -> str:
    indent = " " * (max(map(len, rows), default=0) + 4)
    return "\n".join(
        textwrap.fill(
            text,
            88,
            initial_indent=f"  {name}".ljust(len(indent)),
            subsequent_indent=indent,
        )
        for name, text in rows.items()
    )


def overview() -> str:
    """The help that lists the commands."""
    purposes = _columns({name: x.purpose for name, x in COMMANDS.items()})
    return f"Usage: sestet COMMAND\n\n{purposes}\n\nSee `sestet COMMAND --help`."


def _form(name: str) -> str:
    return " ".join(
        ["Usage: sestet", name, *COMMANDS[name].arguments.split(), "[flags]"]
    )


def _flags_of(name: str) -> flags.FlagValues:
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name, COMMANDS, 1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise UsageError(f"Unknown command {name!r}.{hint} See `sestet --help`.")
    values = flags.FlagValues()
    COMMANDS[name].define(values)
    return values


def describe(name: str) -> str:
    """The help of one command."""
    values, rows = _flags_of(name), {}
    for flag in (values[key] for key in values):
        words = f"--{flag.name}" if flag.boolean else f"--{flag.name} VALUE"
        text = " ".join(flag.help.split())
        rows[words] = text + (f" Default: {flag.default}." if flag.default else "")
    return f"{_form(name)}\n\n{COMMANDS[name].purpose}\n\n{_columns(rows)}".rstrip()


def parse(name: str, words: Sequence[str]) -> tuple[list[str], flags.FlagValues]:
    """A command's arguments and flags."""
    values, wanted = _flags_of(name), COMMANDS[name].arguments
    # Accept --run-dir for --run_dir.
    words = [
        re.sub(r"(?<=^--)[\w-]+", lambda m: m[0].replace("-", "_"), w) for w in words
    ]
    try:
        arguments = values([name, *words])[1:]
    except flags.Error as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. See `sestet {name} --help`."
        ) from None
    form = _form(name)
    most = len(arguments) if "..." in wanted else len(wanted.split())
    if not len(re.findall(r"(?<!\S)\w", wanted)) <= len(arguments) <= most:
        raise UsageError(form)
    if "data" in values and len(arguments) == 1 and not values.data:
        raise UsageError(f"{form}. Give {'ENV or ' * ('ENV' in wanted)}--data SOURCE.")
    return arguments, values
