"""Every public op and network gives the same values and gradients in every mode.

To cover a new name, add a `(make, inputs)` pair to `OPS` or `NETWORKS`. `make()`
builds any modules and returns a function of `inputs`, a nest of NumPy arrays whose
batch axes have size `B`. Weights must come from `networks.initializers.Orthogonal`
or be constants, so that each mode starts from the same ones.
"""

import functools

import numpy as np
import tensorflow_probability as tfp
from absl.testing import parameterized

from sestet import networks, ops
from tests import modes
from tests.ops.cases import CASES, FIRST_CASES, A, B, Draws, T

tfd = tfp.distributions
draw = Draws(0)
SEED = np.array([1, 2], np.int32)
CONTINUES = draw.uniform(T, B) > 0.3


def pure(function, *inputs):
    """The entry for `function(*inputs)`, which has no weights."""
    return lambda: lambda x: function(*x), inputs


def from_case(case):
    """The entry for an op's case, with cuts in the trace of a multi-step op."""
    if np.shape(case.inputs.get("r_t")) != (T, B):
        return lambda: functools.partial(case.call, ops), case.inputs

    def call(x):
        return case.but("", continues_t=x["continues_t"]).call(ops, x)

    return lambda: call, case.inputs | {"continues_t": CONTINUES}


def distribution(make):
    def call(seed, logits, other_logits, mask, setting):
        policy = make(setting)
        sample = policy.sample(seed, logits, mask=mask)
        return (
            sample,
            policy.probs(logits, mask=mask),
            policy.logprob(sample, logits, mask=mask),
            policy.entropy(logits, mask=mask),
            policy.kl(logits, other_logits, mask=mask),
        )

    logits, mask = draw.normal(B, A), draw.uniform(B, A) > 0.5
    return pure(call, SEED, logits, 2 * logits, mask, np.float32(0.3))


def importance_ratio(logits, mean, discrete, continuous):
    def policy(scale):
        return {
            "discrete": tfd.Categorical(scale * logits),
            "continuous": tfd.Independent(tfd.Normal(scale * mean, 1.0), 1),
        }

    action = {"discrete": discrete, "continuous": continuous}
    return ops.action_importance_ratio(
        policy(1.0), policy(0.8), action, "double_sided", 0.2, 10.0, True
    )


def policy_baseline_head():
    head = networks.PolicyBaselineHead(A, (4,), (4,), clip_abs_value=0.5)
    return lambda x: head(x["inputs"], x["seed"])


OPS = {case.name: from_case(case) for case in FIRST_CASES} | {
    "softmax": distribution(ops.softmax),
    "epsilon_greedy": distribution(ops.epsilon_greedy),
    "greedy": distribution(lambda _: ops.greedy()),
    "action_importance_ratio": pure(
        importance_ratio,
        draw.normal(B, A),
        draw.normal(B, 2),
        draw.actions(B),
        draw.normal(B, 2),
    ),
    "n_step_transitions": pure(
        lambda r, d, c: ops.n_step_transitions(r, d, 3, continues_t=c),
        draw.normal(T, B),
        draw.discounts(T, B),
        CONTINUES,
    ),
    "incremental_update": pure(
        ops.incremental_update, [draw.normal(B)], [draw.normal(B)], np.float32(0.1)
    ),
    "periodic_update": pure(
        ops.periodic_update,
        [draw.normal(B)],
        [draw.normal(B)],
        np.int64(6),
        np.int32(3),
    ),
    "add_gaussian_noise": pure(
        ops.add_gaussian_noise, SEED, draw.normal(B, A), draw.uniform(A)
    ),
    "add_ornstein_uhlenbeck_noise": pure(
        functools.partial(ops.add_ornstein_uhlenbeck_noise, damping=0.2, stddev=0.3),
        SEED,
        draw.normal(B, A),
        draw.normal(B, A),
    ),
}

NETWORKS = {
    "PolicyBaselineHead": (
        policy_baseline_head,
        {"inputs": (draw.normal(B, 4), draw.normal(B, 2)), "seed": SEED},
    ),
}


def is_named_tuple(value):
    return isinstance(value, type) and issubclass(value, tuple)


class ConformanceTest(parameterized.TestCase, modes.ModesTestCase):
    @parameterized.named_parameters(("ops", ops, OPS), ("networks", networks, NETWORKS))
    def test_every_public_name_is_listed(self, package, table):
        public = [x for x in package.__all__ if not is_named_tuple(getattr(package, x))]
        self.assertCountEqual(public, table)

    @parameterized.named_parameters(
        (name, *entry) for name, entry in (OPS | NETWORKS).items()
    )
    def test_modes_agree(self, make, inputs):
        self.assert_modes_agree(make, inputs)

    def test_gradients_flow_back_through_time_in_every_mode(self):
        (case,) = (case for case in CASES if case.label == "lambda_returns_unstopped")
        result = self.assert_modes_agree(*from_case(case))
        self.assertTrue(np.all(result.input_gradients["r_t"]))
