"""Every public op and network gives the same values and gradients in every mode.

To cover a new name, add a `(make, inputs)` pair to `OPS` or `NETWORKS`. `make()`
builds any modules and returns a function of `inputs`, a nest of NumPy arrays whose
batch axes have size `B`. Weights must come from `networks.initializers.Orthogonal`
or be constants, so that each mode starts from the same ones. A network that another
entry runs as one of its parts goes in `PARTS`.
"""

import functools

import numpy as np
import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized

from sestet import networks, ops, utils
from sestet.networks import gradient_step
from tests import modes
from tests.agents import support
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


def searched(seed, state, mask):
    def evaluate(state):
        return state, state[:, 0], mask

    def step(state, action, seed):
        return state - tf.one_hot(action, A), state[:, 1], -tf.ones_like(state[:, 0])

    return ops.gumbel_search(seed, state, evaluate, step, 4, max_actions=2)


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
    "expectile_loss": pure(ops.expectile_loss, np.linspace(-2, 3, B, dtype="f")),
    "softmax": distribution(ops.softmax),
    "epsilon_greedy": distribution(ops.epsilon_greedy),
    "greedy": pure(lambda x: ops.greedy().probs(x), draw.normal(B, A)),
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
    "quantile_regression_loss": pure(
        functools.partial(ops.quantile_regression_loss, huber_param=0.5),
        Draws(1).normal(B, A),
        Draws(2).uniform(A),
        Draws(3).normal(B, 5),
    ),
    "truncated_quantiles": pure(
        lambda a, b: ops.truncated_quantiles(tf.stack([a, b]), 1),
        Draws(1).normal(B, A),
        Draws(2).normal(B, A),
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
    "gumbel_search": pure(
        searched, SEED, Draws(1).normal(B, A), Draws(2).uniform(B, A) > 0.2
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

FEATURES = draw.normal(B, 4)
MASK = np.tile(np.int8([1, 0, 1, 1, 1]), [B, 1])
OBSERVATION_SPEC = {
    "flag": utils.Spec([], "int64", -1, 1, categorical=True),
    "image": utils.Spec([2, 8, 8], "uint8"),
    "vector": utils.Spec([4]),
}
OBSERVATION = {
    "flag": np.arange(B) % 3 - 1,
    "image": (255 * draw.uniform(B, 2, 8, 8)).astype(np.uint8),
    "vector": FEATURES,
}
ACTION_SPEC = {
    "choice": utils.Spec([2], "int64", 0, [2, 1], categorical=True),
    "force": utils.Spec([2], "float32", [-1, -np.inf], [3, np.inf]),
}


def module(make, *inputs):
    """The entry for calling the module that `make` builds on `inputs`."""

    def build():
        network = make()
        return lambda x: network(*x)

    return build, inputs


def unrolled():
    core = networks.LSTM(3)

    def call(x):
        state = core.initial_state(tf.shape(x["done"])[1])
        return tf.nest.flatten(networks.unroll(core, x["inputs"], state, x["done"]))

    return call


def distribution_head():
    head = networks.DistributionHead(ACTION_SPEC, "squashed_normal")

    def call(x):
        policy = head(x["features"], {"action_mask": {"choice": x["mask"]}})
        sample = head.sample(policy, x["seed"])
        log_prob = utils.compute_log_probability(policy, sample)
        return head.to_action(sample), log_prob, head.entropy(policy)

    return call


def q_head():
    return networks.QHead(3, networks.MLP([5]), dueling=True)


def action_codec():
    codec = networks.ActionCodec(ACTION_SPEC)

    def call(action):
        code = codec.encode(action)
        return codec.features(code), codec.choice(code), codec.decode(code)

    return call


def on_trunk(observation_spec, action_spec, observation, num_critics, **options):
    """The entry for a trunk's step, and the policy and critics that stand on it."""

    def build():
        codec = networks.ActionCodec(action_spec)
        parts = {name: make() for name, make in options.items()}
        trunk = networks.Trunk(observation_spec, codec, **parts)
        policy = networks.Policy(trunk, networks.MLP([5]), "squashed_normal")
        critics = networks.Critics(trunk, networks.MLP([5]), num_critics)

        def call(x):
            state = trunk.initial_state(tf.shape(tf.nest.flatten(x)[0])[0])
            features, state = trunk(x, state)
            drawn = policy(features, x)
            sample, vector = policy.draw(drawn, SEED)
            log_prob = utils.compute_log_probability(drawn, sample)
            values = critics(features, vector)
            return tf.nest.flatten((features, state, log_prob, values))

        return call

    return build, observation


def two_steps():
    core = networks.GTrXL(4, steps=2, heads=2)

    def call(x):
        _, state = core(x, core.initial_state(tf.shape(x)[0]))
        return tf.nest.flatten(core(-x, state))

    return call


def in_both_modes():
    network = snt.Sequential([networks.linear(2), Doubling()])
    return lambda x: [networks.call(network, x, training=y) for y in (False, True)]


def dropout(x, seed):
    with gradient_step.running(seed):
        return networks.Dropout(0.5)(x, True)


class Doubling(snt.Module):
    def __call__(self, inputs, is_training):
        return inputs * (1 + is_training)


IMAGES = draw.uniform(B, 6, 6, 2)
SET = {"items": draw.normal(B, 4, 2), "item_mask": np.float32(draw.uniform(B, 4) > 0.4)}
LABELS = utils.Spec([4], "int64", 0, 600, categorical=True)
OFFERS_SPEC = {
    "action_features": utils.Spec([5, 2]),
    "action_mask": utils.Spec([5], "int8", 0, 1),
    "words": {"items": LABELS, "item_mask": utils.Spec([4], "bool")},
}
OFFERS = {
    "action_features": draw.normal(B, 5, 2),
    "action_mask": MASK,
    "words": {
        "items": (600 * draw.uniform(B, 4)).astype(np.int64),
        "item_mask": SET["item_mask"] > 0,
    },
}

NETWORKS = {
    "ActionCodec": (
        action_codec,
        {"choice": np.tile([2, 1], [B, 1]), "force": draw.normal(B, 2)},
    ),
    "Critics": on_trunk(
        OFFERS_SPEC, utils.Spec([], "int32", 0, 4, categorical=True), OFFERS, 2
    ),
    "GTrXL": (two_steps, FEATURES),
    "ConvEncoder": module(lambda: networks.ConvEncoder([(2, 3, 2)], 4), IMAGES),
    "BoardEncoder": module(lambda: networks.BoardEncoder(2, 1, 4), IMAGES),
    "GridEncoder": module(lambda: networks.GridEncoder(2, 4), IMAGES),
    "BatchRenormMLP": module(lambda: networks.BatchRenormMLP([5, 4]), FEATURES),
    "LayerNormMLP": module(lambda: networks.LayerNormMLP([5, 4]), FEATURES),
    "ResidualConvEncoder": module(lambda: networks.ResidualConvEncoder([2], 4), IMAGES),
    "ResidualMLP": module(lambda: networks.ResidualMLP(4, 1), FEATURES),
    "SetEncoder": module(lambda: networks.SetEncoder(4), SET),
    "Trunk": on_trunk(
        OBSERVATION_SPEC, ACTION_SPEC, OBSERVATION, 1, core=lambda: networks.GRU(4)
    ),
    "call": (in_both_modes, FEATURES),
    "clone": module(lambda: networks.clone(networks.MLP([5])), FEATURES),
    "CategoricalQHead": module(
        lambda: networks.CategoricalQHead(3, 5, dueling=True), FEATURES
    ),
    "DistributionHead": (
        distribution_head,
        {"features": FEATURES, "mask": MASK, "seed": SEED},
    ),
    "Dropout": pure(dropout, FEATURES, SEED),
    "Normalizer": module(lambda: networks.Normalizer([4], clip=1.0), FEATURES),
    "QHead": module(q_head, FEATURES, draw.normal(B, 2)),
    "ReplicatedCritic": module(
        lambda: networks.ReplicatedCritic([q_head(), q_head()]), FEATURES
    ),
    "ValueHead": module(lambda: networks.ValueHead(networks.MLP([5])), FEATURES),
    "unroll": (unrolled, {"inputs": draw.normal(T, B, 4), "done": ~CONTINUES}),
    "PolicyBaselineHead": (
        policy_baseline_head,
        {"inputs": (draw.normal(B, 4), draw.normal(B, 2)), "seed": SEED},
    ),
}
# Each of these runs, with its gradients, in the entry that is named beside it.
PARTS = {
    "Encoder": "Trunk",
    "GRU": "Trunk",
    "LSTM": "unroll",
    "MLP": "clone",
    "Policy": "Trunk",
    "linear": "call",
}


def is_named_tuple(value):
    return isinstance(value, type) and issubclass(value, tuple)


class ConformanceTest(support.TestCase, modes.ModesTestCase):
    @parameterized.named_parameters(
        ("ops", ops, OPS), ("networks", networks, NETWORKS | PARTS)
    )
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
