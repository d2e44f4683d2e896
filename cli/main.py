"""The entry point: help without TensorFlow, a quiet start, and errors in short."""

import os
import signal
import sys
from collections.abc import Sequence

from sestet.cli import interrupts, launcher, noise, startup, streams, usage

_FUNCTIONS = {"check-env": "check_env", "list": "list_agents"}


def _run(name: str, words: Sequence[str]) -> int:
    arguments, flags = usage.parse(name, words)
    if name == "train" and (flags.workers or 1) > 1 and not os.environ.get("TF_CONFIG"):
        return launcher.launch([name, *words], flags.workers)
    launcher.follow_launcher()
    noise.quieten()
    sys.path.append(os.getcwd())  # For "module:name" environments and agents.
    with noise.held_back(), startup.importing_tensorflow() as is_first:
        from sestet.cli import commands, many_runs
        from sestet.experiments import pool
        from sestet.utils.errors import SestetError
    noise.quieten_loggers()
    try:
        with interrupts.second_one_exits(), pool.forking(is_first):
            command = (vars(commands) | vars(many_runs))[_FUNCTIONS.get(name, name)]
            return command(*arguments, flags=flags) or 0
    except SestetError as error:
        # gin appends the calls that an error has passed through.
        message = str(error).split("\n  In call to")[0]
        sys.stderr.write(f"sestet: {message}\n")
        return 1


@streams.outliving_readers()
def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    name, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    asks = {"-h", "--help", "help"}
    try:
        if name in asks:
            print(usage.describe(words[0]) if words else usage.overview())
        elif {"-h", "--help"} & set(words):
            print(usage.describe(name))
        else:
            return _run(name, words)
    except usage.UsageError as error:
        print(f"sestet: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
