"""Choices that can only be made while TensorFlow is being imported."""

import contextlib
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator

from sestet.cli import compile_cache

# TensorFlow and TFP import these if they are installed, which takes longer than all the
# rest, for features that training does not use. They can still be imported afterwards.
_UNUSED = ("jax", "keras", "pandas", "scipy")


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[bool]:
    """Makes the first import quicker, and the work after it; says if it is that.

    With all extras installed, it takes 4.1 against 7.3 s of CPU time.
    """
    if "tensorflow" in sys.modules:
        yield False
        return
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # TensorFlow's own default is on for recent Intel processors only.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    compile_cache.turn_on()
    # Nothing that the import makes is garbage, and the collector would go through all
    # of it again and again.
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
