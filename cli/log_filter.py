"""Keeping the libraries' log messages off the terminal."""

import contextlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator


def quieten() -> None:
    """Silences the libraries. Call it before TensorFlow is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"


def quieten_loggers() -> None:
    """Call it after importing TensorFlow, which sets its logger's level."""
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # gin logs an error for each search path that lacks a file.
    logging.getLogger().addFilter(_is_not_from_gins_search)


def _is_not_from_gins_search(record: logging.LogRecord) -> bool:
    return record.module != "resource_reader"


@contextlib.contextmanager
def held_back(*explained: type[Exception]) -> Iterator[None]:
    """Suppresses standard error, including what C++ writes.

    The output is shown after all if the block raises an error that is not `explained`.
    """
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except explained:
            raise
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
