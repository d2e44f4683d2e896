"""Choices that can only be made while TensorFlow is being imported."""

import contextlib
import gc
import os
import platform
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[bool]:
    """Makes the first import quicker, and convolutions after it; says if it is that."""
    if "tensorflow" in sys.modules:
        yield False
        return
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # TensorFlow's own default is on for recent Intel processors only.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Nothing that the import makes is garbage, and the collector would go through all
    # of it again and again.
    gc.disable()
    try:
        yield True
    finally:
        gc.freeze()
        gc.enable()
