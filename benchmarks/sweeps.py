"""What a sweep of eight seeds costs beside one run, and its memory over 100 members.

python -m benchmarks.sweeps
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import records


def _run(command: str, *flags: str) -> tuple[float, int]:
    """Its seconds, and the peak MiB of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        words = "-m", "sestet.cli", command, "ppo", "CartPole-v1", "--run_dir", folder
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *words, *flags], stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return round(time.perf_counter() - began, 1), usage.ru_maxrss // 1024


def main() -> None:
    rounds = [(_run("train")[0], _run("sweep", "--seeds=8")[0]) for _ in range(3)]
    records.store("sweeps", "seconds", rounds)
    print(rounds, statistics.median(many / one for one, many in rounds))
    peaks = {n: _run("sweep", f"--seeds={n}", "--steps=1")[1] for n in (10, 100)}
    records.store("sweeps", "MiB", peaks)
    print(peaks)


if __name__ == "__main__":
    main()
