"""Records mctx's noise and results for every case in `search_cases.py`.

From the top of the repository, in an environment with `pip install mctx`:

    python -m tests.ops.make_mctx_reference
"""

import jax
import jax.numpy as jnp
import mctx
import numpy as np

from tests.ops.search_cases import CASES, REFERENCE


def search(case, key):
    """mctx's search from the first states of a case."""
    tables = jax.tree.map(jnp.asarray, case.tables())
    logits = jnp.where(tables["mask"], tables["logits"], jnp.finfo(jnp.float32).min)

    def expand(params, key, action, state):
        reward, discount, after = (
            tables[name][state, action] for name in ("reward", "discount", "next")
        )
        output = mctx.RecurrentFnOutput(
            reward=reward,
            discount=discount,
            prior_logits=logits[after],
            value=tables["value"][after],
        )
        return output, after

    roots = jnp.arange(case.roots) % len(logits)
    return mctx.gumbel_muzero_policy(
        (),
        key,
        mctx.RootFnOutput(
            prior_logits=logits[roots], value=tables["value"][roots], embedding=roots
        ),
        expand,
        case.simulations,
        invalid_actions=~tables["mask"][roots],
        max_num_considered_actions=case.max_actions,
    )


def main():
    records = {}
    for name, case in CASES.items():
        found = jax.jit(search, static_argnums=0)(case, jax.random.PRNGKey(0))
        summary = found.search_tree.summary()
        records |= {
            f"{name}/gumbel": found.search_tree.extra_data.root_gumbel,
            f"{name}/action": found.action,
            f"{name}/weights": found.action_weights,
            f"{name}/visits": summary.visit_counts,
            f"{name}/q_values": summary.qvalues,
        }
    versions = f"mctx {mctx.__version__}, jax {jax.__version__}"
    np.savez_compressed(REFERENCE, versions=versions, **records)
    print(f"Recorded {len(CASES)} cases from {versions}.")


if __name__ == "__main__":
    main()
