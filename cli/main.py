"""The entry point: help without TensorFlow, a quiet start, and short errors."""

import functools
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from sestet.cli import interrupts, log_filter, startup, streams, usage

_FUNCTIONS = {"check-env": "check_env", "list": "list_agents"}


def _run(name: str, words: Sequence[str], **worker: Any) -> int:
    """Runs a command. A local worker runs it again, with its `reducer`."""
    arguments, flags = usage.parse(name, words)
    log_filter.quieten()
    sys.path.append(os.getcwd())  # For "module:name" environments and agents.
    with log_filter.held_back(), startup.importing_tensorflow() as is_first:
        from sestet.cli import commands, launcher, many_runs
        from sestet.utils.errors import SestetError
        from sestet.utils.processes import child
    log_filter.quieten_loggers()
    local = name == "train" and not (worker or os.environ.get("TF_CONFIG"))
    try:
        with child.forking(is_first):
            if local and (flags.workers or 1) > 1:
                return launcher.launch(functools.partial(_work, words), flags.workers)
            with interrupts.second_one_exits():
                functions = vars(commands) | vars(many_runs)
                command = functions[_FUNCTIONS.get(name, name)]
                return command(*arguments, flags=flags, **worker) or 0
    except SestetError as error:
        # gin appends the calls that an error has passed through.
        message = str(error).split("\n  In call to")[0]
        sys.stderr.write(f"sestet: {message}\n")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


@streams.outliving_readers()
def _work(words: Sequence[str], reducer: Any) -> int:
    return _run("train", words, reducer=reducer)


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
