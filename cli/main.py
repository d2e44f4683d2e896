"""The entry point: help without TensorFlow, a quiet start, and errors in short."""

import os
import signal
import sys
from collections.abc import Sequence

from sestet.cli import (
    compile_cache,
    interrupts,
    launcher,
    log_filter,
    startup,
    streams,
    usage,
)

_FUNCTIONS = {"check-env": "check_env", "list": "list_agents"}


def _run(name: str, words: Sequence[str]) -> int:
    arguments, flags = usage.parse(name, words)
    if name == "train" and (flags.workers or 1) > 1 and not os.environ.get("TF_CONFIG"):
        return launcher.launch([name, *words], flags.workers)
    launcher.follow_launcher()
    log_filter.quieten()
    sys.path.append(os.getcwd())  # For "module:name" environments and agents.
    with log_filter.held_back(), startup.importing_tensorflow() as is_first:
        from sestet.cli import commands, many_runs
        from sestet.experiments import process_pool
        from sestet.utils.errors import SestetError
    log_filter.quieten_loggers()
    try:
        with interrupts.second_one_exits(), process_pool.forking(is_first):
            command = (vars(commands) | vars(many_runs))[_FUNCTIONS.get(name, name)]
            status = command(*arguments, flags=flags) or 0
    except SestetError as error:
        # gin appends the calls that an error has passed through.
        message = str(error).split("\n  In call to")[0]
        sys.stderr.write(f"sestet: {message}\n")
        status = 1
    except Exception:
        if is_first and _has_mended_the_cache():
            return 1
        raise
    if status and is_first:
        _has_mended_the_cache()
    return status


def _has_mended_the_cache() -> bool:
    if found := compile_cache.drop_damaged():
        sys.stderr.write(
            "sestet: The cache of compiled code had a damaged file, which is now "
            "removed. Run the same command again.\n"
        )
    return found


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
