"""JAX functions as TensorFlow functions, which compile together with an agent."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError, import_extra
from sestet.utils.nests import Nest

# For a CPU or a GPU, JAX lowers these primitives to calls of LAPACK or cuSOLVER that
# TensorFlow lacks. For a TPU it writes plain XLA, which compiles for every device.
_LIBRARY_CALLS = {
    *("cholesky", "cholesky_update", "eigh", "geqrf", "householder_product", "lu"),
    *("ormqr", "qr", "svd", "triangular_solve", "tridiagonal_solve"),
}
_ONLY_IN_LIBRARIES = {"eig", "geqp3", "hessenberg", "schur", "tridiagonal"}


def spare_gpu_memory() -> None:
    """Stops JAX from preallocating most of a GPU's memory, since it only traces."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def import_jax(module: str = "jax") -> Any:
    spare_gpu_memory()
    return import_extra(module, "A JAX environment", "gymnax")


def lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function of one environment, as a TensorFlow function of a batch."""
    jax, jax2tf = import_jax(), import_jax("jax.experimental.jax2tf")

    def type_of(x: tf.Tensor) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(x.dtype.as_numpy_dtype)
        return jax.ShapeDtypeStruct(tuple(x.shape), dtype)

    def call(*inputs: Nest) -> Nest:
        trace = jax.make_jaxpr(jax.vmap(function), return_shape=True)
        program, outputs = trace(*jax.tree.map(type_of, inputs))
        used: set[str] = set()
        program = _with_plain_lu(program, used)
        if missing := used & _ONLY_IN_LIBRARIES:
            raise SestetError(
                f"The environment uses JAX's {min(missing)}, which XLA can run only "
                "through LAPACK. Compute it once, outside reset and step, or for a "
                "symmetric matrix use eigh."
            )
        portable = bool(used & _LIBRARY_CALLS)
        converted = jax2tf.convert(
            import_jax("jax.extend.core").jaxpr_as_fun(program),
            with_gradient=False,
            native_serialization_platforms=("tpu",) if portable else ("cpu", "cuda"),
            native_serialization_disabled_checks=(
                [jax2tf.DisabledSafetyCheck.platform()] if portable else []
            ),
        )
        try:
            leaves = converted(*jax.tree.leaves(inputs))
        except NotImplementedError as error:
            if "XlaCallModule" not in str(error):
                raise
            raise SestetError(
                f"TensorFlow {tf.__version__} is too old to run what this JAX writes. "
                "Upgrade TensorFlow."
            ) from error
        return jax.tree.structure(outputs).unflatten(leaves)

    return tf.function(call, autograph=False, jit_compile=True)


def _with_plain_lu(part: Any, used: set[str]) -> Any:
    """Replaces JAX's LU by `_lu`, in a jaxpr or in a parameter of an equation.

    The LU decomposition that JAX lowers for a TPU runs only on a TPU. The names of all
    primitives are added to `used`.
    """
    jax, core = import_jax(), import_jax("jax.extend.core")

    def changed(equation: Any) -> Any:
        used.add(equation.primitive.name)
        if equation.primitive.name == "lu":
            batched = jax.numpy.vectorize(_lu, signature="(m,n)->(m,n),(k),(m)")
            (call,) = jax.make_jaxpr(jax.jit(batched))(equation.invars[0].aval).eqns
            return call.replace(invars=equation.invars, outvars=equation.outvars)
        params = {k: _with_plain_lu(x, used) for k, x in equation.params.items()}
        return equation.replace(params=params) if "lu" in used else equation

    if isinstance(part, core.ClosedJaxpr):
        inner = _with_plain_lu(part.jaxpr, used)
        return part.replace(jaxpr=inner) if "lu" in used else part
    if isinstance(part, core.Jaxpr):
        equations = list(map(changed, part.eqns))
        return part.replace(eqns=equations) if "lu" in used else part
    if isinstance(part, tuple) and any(isinstance(x, core.ClosedJaxpr) for x in part):
        parts = [_with_plain_lu(x, used) for x in part]
        return getattr(part, "_make", tuple)(parts)
    return part


def _lu(matrix: Any) -> tuple[Any, Any, Any]:
    """As `jax.lax.linalg.lu`: Gaussian elimination with partial pivoting."""
    jax = import_jax()
    jnp = jax.numpy
    rows, columns = (jnp.arange(size, dtype="int32") for size in matrix.shape)

    def eliminate(carried: Any, k: Any) -> Any:
        a, order = carried
        pivot = jnp.argmax(jnp.where(rows >= k, abs(a[:, k]), -1)).astype("int32")
        swap = jnp.where(rows == k, pivot, jnp.where(rows == pivot, k, rows))
        a, below = a[swap], rows > k
        factors = jnp.where(below, a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k]), 0)
        a -= jnp.outer(factors, jnp.where(columns > k, a[k], 0))
        a = jnp.where(below[:, None] & (columns == k), factors[:, None], a)
        return (a, order[swap]), pivot

    (a, order), pivots = jax.lax.scan(eliminate, (matrix, rows), rows[: len(columns)])
    return a, pivots, order


def inputs_read(program: Any, outputs: list[bool]) -> list[bool]:
    """For each input of a jaxpr, whether any of the chosen `outputs` depends on it."""
    partial_eval = import_jax("jax.interpreters.partial_eval")
    return list(partial_eval.dce_jaxpr(program.jaxpr, outputs)[1])
