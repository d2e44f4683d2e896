"""Prints our statistics beside those of other libraries, on the tests' inputs.

python -m benchmarks.agreement
"""

import tempfile

import numpy as np

from benchmarks import peers
from sestet.experiments import intervals
from tests.experiments import cases


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        logs = cases.bandit_logs(np.random.default_rng(0), 500)
        np.savez(path := f"{folder}/logs.npz", **logs)
        ours = cases.estimates(cases.decisions(logs))
        print("Sestet", [x.value for x in ours[:4]])
        print("obp   ", peers.ask("obp", path))
    iqm = intervals.bootstrap(intervals.interquartile_mean, cases.FIRST)
    print(
        "Sestet ",
        iqm,
        intervals.bootstrap(intervals.improvement, cases.FIRST, cases.SECOND),
    )
    print("rliable", peers.ask("rliable", cases.FIRST, cases.SECOND))


if __name__ == "__main__":
    main()
