"""Keeping the libraries' chatter off the terminal."""

import contextlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator


def quieten() -> None:
    """To be called before TensorFlow is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"


def quieten_loggers() -> None:
    """To be called after it, since it sets its logger's level on import."""
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # gin logs an error for each place where it seeks a file in vain.
    logging.getLogger().addFilter(_is_not_from_gins_search)


def _is_not_from_gins_search(record: logging.LogRecord) -> bool:
    return record.module != "resource_reader"


@contextlib.contextmanager
def held_back(*explained: type[Exception]) -> Iterator[None]:
    """Drops what is written to standard error, by C++ too.

    It is shown after all if the block raises an error that is not `explained`.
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
