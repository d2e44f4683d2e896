"""Simulations for each second of processor time, beside mctx, both under XLA.

python -m benchmarks.search_rate

The model is a table, so that the search itself is all that is timed.
"""

import statistics
import time
from collections.abc import Callable

from benchmarks import peers, records
from tests.ops.search_cases import Case

_GAME = -1.0, -1.0, -1.0, -1.0, -1.0, -1.0, -1.0, -1.0, -1.0, 0.0
WORKLOADS = {
    "256 roots, 7 actions, 32 simulations": Case(7, _GAME, 0.1, 32, roots=256),
    "64 roots, 82 actions, 200 simulations": Case(82, _GAME, 0.3, 200, roots=64),
    "1 root, 7 actions, 800 simulations": Case(7, _GAME, 0.1, 800, roots=1),
}


def timed(search: Callable[[], object], case: Case, seconds: float = 0.5) -> float:
    search()
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < seconds:
        search()
        calls += 1
    return calls * case.roots * case.simulations / spent


def rate(name: str) -> float:
    # mctx's side imports this module, in an environment without TensorFlow.
    import tensorflow as tf

    from sestet import ops
    from tests.ops.search_test import model

    case = WORKLOADS[name]
    tables = case.tables()

    @tf.function(jit_compile=True, autograph=False)
    def search(seed: tf.Tensor) -> tf.Tensor:
        roots = tf.range(case.roots) % len(tables["value"])
        return ops.gumbel_search(seed, roots, *model(tables), case.simulations).weights

    seed = tf.constant([0, 0])
    return timed(lambda: search(seed).numpy(), case)


def main() -> None:
    rows = []
    for name in WORKLOADS:
        rounds = [(rate(name), peers.ask("mctx", name)) for _ in range(3)]
        ours, theirs = (round(statistics.median(x)) for x in zip(*rounds, strict=True))
        records.store("search_rate", name, {"sestet": ours, "mctx": theirs})
        rows.append([name, f"{ours:,}", f"{theirs:,}", f"{ours / theirs:.1f}"])
    print(records.table(["Work", "Sestet", "mctx", "Ratio"], rows))


if __name__ == "__main__":
    main()
