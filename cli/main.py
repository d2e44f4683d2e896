"""The entry point: help without TensorFlow, a quiet start, and errors in short."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence

from sestet.cli import usage


@contextlib.contextmanager
def _held_back_stderr() -> Iterator[None]:
    """Drops what is written to standard error, by C++ too, unless the block fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


def _run(name: str, words: Sequence[str]) -> int:
    arguments, flags = usage.parse(name, words)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append(os.getcwd())  # For "module:name" environments and agents.
    with _held_back_stderr():
        from sestet.cli import commands
        from sestet.utils.errors import SestetError
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        return getattr(commands, name.replace("-", "_"))(*arguments, flags=flags) or 0
    except SestetError as error:
        # gin appends the calls that an error has passed through.
        print(
            f"sestet: {str(error).split(chr(10) + '  In call to')[0]}", file=sys.stderr
        )
        return 1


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
