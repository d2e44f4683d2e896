"""Times mctx's Gumbel search on one of `search_rate.WORKLOADS`."""

import functools
import json
import sys

import jax

from benchmarks import search_rate
from tests.ops import make_mctx_reference


def rate(name: str) -> float:
    case = search_rate.WORKLOADS[name]
    search = functools.partial(make_mctx_reference.search, case)
    compiled = jax.jit(lambda key: search(key).action_weights)
    key = jax.random.PRNGKey(0)
    return search_rate.timed(lambda: jax.block_until_ready(compiled(key)), case)


if __name__ == "__main__":
    print(json.dumps(rate(sys.argv[1])))
