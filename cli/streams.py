"""Standard output and error that may be closed, or lose their reader, at any time."""

import contextlib
import errno
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

_NOBODY_READS = (errno.EPIPE, errno.EIO, errno.EBADF)


def _discard(descriptor: int) -> None:
    """Points a file descriptor, open or not, at the null device."""
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


class _Forgiving:
    """A stream that drops what is written once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if error.errno not in _NOBODY_READS:
                raise
            _discard(self._stream.fileno())

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)


@contextlib.contextmanager
def outliving_readers() -> Iterator[None]:
    """Lets a command continue after `| head -1`, or with `>&-`."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # If it stays closed, the next file opened would get all that is printed.
            _discard(descriptor)
    with contextlib.ExitStack() as stack:
        for name, descriptor in (("stdout", 1), ("stderr", 2)):
            original = getattr(sys, name)
            stream = _Forgiving(original or open(descriptor, "w", closefd=False))  # noqa: SIM115
            stack.callback(setattr, sys, name, original)
            stack.callback(stream.flush)
            setattr(sys, name, stream)
        yield
