"""Choices that can only be made while TensorFlow is being imported."""

import contextlib
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator

from sestet.cli import compile_cache

# TensorFlow and TFP import these if they are installed, for features that training does
# not use, which takes longer than the rest of the import. They can still be imported
# afterwards.
_UNUSED = ("jax", "keras", "pandas", "scipy")


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[bool]:
    """Imports TensorFlow with faster settings. Yields whether it is the first time.

    With all extras installed, the import takes 4.1 s of CPU time in place of 7.3 s.
    """
    if "tensorflow" in sys.modules:
        yield False
        return
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # By default, TensorFlow enables oneDNN only on recent Intel processors.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    compile_cache.turn_on()
    # The import creates no garbage, and the collector would rescan its objects
    # repeatedly.
    gc.disable()
    try:
        with _hidden([name for name in _UNUSED if name not in sys.modules]):
            importlib.import_module("tensorflow")
            importlib.import_module("tensorflow_probability")
        yield True
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _hidden(packages: list[str]) -> Iterator[None]:
    sys.modules.update(dict.fromkeys(packages))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in packages:
            del sys.modules[name]
