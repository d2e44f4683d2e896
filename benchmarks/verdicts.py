"""Counts the false and the missed alarms of off-policy evaluation, on simulated logs.

python -m benchmarks.verdicts [LOGS [FIRST_SEED]]
"""

import collections
import sys

from sestet.data.logged import leakage
from tests.experiments.simulated_logs import LEAKS, Task


def no_effect(seeds: range) -> None:
    tasks = [Task(seed, effect=0) for seed in seeds]
    found = collections.Counter(x.judge(x.logs()).verdict for x in tasks)
    print(f"No effect: {dict(found)}")


def leaks(seeds: range, propensities: bool) -> None:
    caught, planted = collections.Counter[str](), collections.Counter[str]()
    false_alarms = 0
    for seed in seeds:
        task, kind = Task(seed), LEAKS[seed % len(LEAKS)]
        logs = task.logs(propensities)
        false_alarms += bool(leakage.find(task.features, logs, True))
        found = leakage.find(*task.with_leak(logs, kind), True)
        caught[kind] += "leak" in [x.column for x in found]
        planted[kind] += 1
    kinds = ", ".join(f"{x} {caught[x]}/{planted[x]}" for x in LEAKS)
    print(
        f"Leaks, {'with' if propensities else 'without'} propensities: "
        f"{caught.total()} caught ({kinds}); {false_alarms} false alarms"
    )


def coverage(seeds: range, propensities: bool) -> None:
    covered, supported = 0, 0
    for task in map(Task, seeds):
        found = task.judge(task.logs(propensities))
        covered += found.dr.low <= task.true_value() <= found.dr.high
        supported += found.verdict != "unsupported"
    print(
        f"Confounded, {'with' if propensities else 'without'} propensities: {covered} "
        f"intervals cover the truth; {supported} verdicts are supported"
    )


def main(count: int = 200, first: int = 0) -> None:
    seeds = range(first, first + count)
    print(f"Of {count} logs each:")
    no_effect(seeds)
    for propensities in (True, False):
        leaks(seeds, propensities)
        coverage(seeds, propensities)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
