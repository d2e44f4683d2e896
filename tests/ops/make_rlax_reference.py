"""Records rlax's values and gradients, in float64, for every case in `cases.py`.

From the top of the repository, in an environment with `pip install rlax`:

    python -m tests.ops.make_rlax_reference
"""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import rlax
from rlax._src import mpo_ops  # rlax does not export `kl_constraint_loss`.

from tests.ops.cases import BATCH, CASES, REFERENCE


class _Rlax:
    """rlax, with targets constant by default in every op."""

    def __getattr__(self, name):
        function = getattr(mpo_ops if name == "kl_constraint_loss" else rlax, name)
        if "stop_target_gradients" not in inspect.signature(function).parameters:
            return function
        return lambda *args, **kwargs: function(
            *args, **{"stop_target_gradients": True, **kwargs}
        )


def _outputs(case, inputs):
    def call(inputs):
        return jax.tree.leaves(case.call(_Rlax(), inputs))

    if case.batched:
        return call(inputs)
    axes = {
        name: value.shape.index(BATCH) if BATCH in value.shape else None
        for name, value in inputs.items()
    }
    axis = next(axis for axis in axes.values() if axis is not None)
    return jax.vmap(call, (axes,), axis)(inputs)


def _record(case):
    """The outputs and then the float inputs' gradients, flattened into one vector."""
    inputs = jax.tree.map(jnp.asarray, case.inputs_as(np.float64))
    floats = {n: inputs[n] for n in case.inputs if inputs[n].dtype == jnp.float64}

    def probe(floats):
        """The same weighted sum as in `tests/modes.py`."""
        outputs = [jnp.ravel(x) for x in _outputs(case, inputs | floats)]
        terms = [
            x @ jnp.cos(jnp.arange(x.size) + i + 1.0) for i, x in enumerate(outputs)
        ]
        return sum(terms), outputs

    gradients, outputs = jax.grad(probe, has_aux=True)(floats)
    return np.concatenate([*outputs, *(np.ravel(gradients[name]) for name in floats)])


def main():
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    records = {case.label: _record(case) for case in CASES}
    versions = f"rlax {rlax.__version__}, jax {jax.__version__}"
    np.savez_compressed(REFERENCE, versions=versions, **records)
    print(f"Recorded {len(records)} cases from {versions}.")


if __name__ == "__main__":
    main()
