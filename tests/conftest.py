import gc
import os
import signal
import tempfile

# Tests compile much and run little. These options more than halve XLA's time to
# compile, and make the compiled code slower. Set XLA_FLAGS empty to test the defaults.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)

# Commands keep what they compile here, and not in the home folder.
_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = _CACHE.name

# A shell's background job ignores Ctrl-C, as its runs then would; tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Drops `tf.test.TestCase.test_session`, a method that only looks like a test."""
    items[:] = [item for item in items if item.name != "test_session"]
    gc.freeze()  # Or the collector goes through all of TensorFlow again and again.
    gc.set_threshold(50_000)
