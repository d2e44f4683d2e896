"""Signatures for `tf.Example`s, seeds and scores, as a batching server runs them."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet import agents, training
from sestet.data.logged.schema import Column, Schema
from sestet.training.policies import examples
from sestet.training.policies.saved_policy import SavedPolicy
from tests.training import fakes

Invalid = tf.errors.InvalidArgumentError
X = np.float32([0.5, -1.0])


def example(**features):
    record = tf.train.Example()
    for name, value in features.items():
        values, feature = np.ravel(value), record.features.feature[name]
        if values.dtype.kind == "U":
            feature.bytes_list.value.extend(x.encode() for x in values)
        elif values.dtype.kind == "f":
            feature.float_list.value.extend(values)
        else:
            feature.int64_list.value.extend(map(int, values))
    return record.SerializeToString()


def call(policy, name, **inputs):
    outputs = policy.signatures[name](**{k: tf.constant(x) for k, x in inputs.items()})
    return {k: x.numpy() for k, x in outputs.items()}


def shaken(agent, size=0.5):
    generator = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign_add(generator.normal(0, size, variable.shape))
    return agent


class RecurrentTest(fakes.TestCase):
    """A policy with memory, a mask and two entries in its action."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        seen = spaces.Dict(
            action_mask=spaces.MultiBinary(5), x=spaces.Box(-1, 1, (2,), np.float64)
        )
        cls.agent = shaken(
            agents.A2C(
                seen, spaces.MultiDiscrete([2, 3]), hidden_sizes=(4,), recurrent=True
            )
        )
        tf.random.set_seed(1)  # It must not reach the export's own seeds.
        training.export(cls.agent, cls.shared / "policy")
        cls.policy = tf.saved_model.load(str(cls.shared / "policy"))
        cls.row = {"observation_action_mask": np.int8([1, 1, 1, 0, 1])}
        cls.row["observation_x"] = np.float64(X)
        observation = {k.partition("_")[2]: x[None] for k, x in cls.row.items()}
        first, second = cls.agent.action_distribution(
            observation, cls.agent.initial_state(1)
        ).distribution.probs_parameter()[0]
        cls.probs = np.outer(first[:2], second).ravel()

    def inputs(self, count):
        state = call(self.policy, "initial_state", batch_size=[1] * count)
        return {k: np.stack([x] * count) for k, x in self.row.items()} | state

    def assertDrawsTruly(self, outputs):
        choices = outputs["action"] @ [3, 1]
        self.assertAllClose(np.exp(outputs["log_prob"]), self.probs[choices])
        shares = np.bincount(choices, minlength=6) / len(choices)
        self.assertAllClose(shares, self.probs, atol=3 / np.sqrt(len(choices)))

    def test_examples_give_what_tensors_do_and_carry_the_state(self):
        inputs, state = self.inputs(1), {}
        for _ in range(3):
            expected = call(self.policy, "serving_default", **inputs)
            serialized = [example(**self.row, **state)]
            self.assertAllClose(
                call(self.policy, "serve_examples", examples=serialized), expected
            )
            self.assertAllClose(
                call(self.policy, "score_examples", examples=serialized),
                call(self.policy, "scores", **inputs),
            )
            state = {k[5:]: x for k, x in expected.items() if k.startswith("next_")}
            self.assertNotAllClose(state, {k: inputs[k] for k in state})
            inputs |= state

    def test_scores_count_the_last_entry_fastest(self):
        (scores,) = call(self.policy, "scores", **self.inputs(1))["scores"]
        self.assertAllClose(np.exp(scores), self.probs)
        self.assertAllEqual(scores[[1, 4]], [-np.inf] * 2)

    def test_bad_examples_are_refused_by_name(self):
        for row, message in (
            ({"observation_x": X}, "observation_action_mask.*required"),
            (self.row | {"observation_x": X[:1]}, "observation_x"),
            (self.row | {"observation_x": X * np.nan}, "observation/x is NaN"),
            (self.row | {"observation_action_mask": [257] * 5}, "mask.*valid int8"),
        ):
            for name in ("serve_examples", "sample_examples", "score_examples"):
                with self.assertRaisesRegex(Invalid, message):
                    call(self.policy, name, examples=[example(**row)])

    def test_one_example_a_call_explores_as_its_propensities_say(self):
        serialized = [example(**self.row)]
        calls = [
            call(self.policy, "sample_examples", examples=serialized)
            for _ in range(400)
        ]
        self.assertDrawsTruly(
            tf.nest.map_structure(lambda *x: np.concatenate(x), *calls)
        )

    def test_each_load_draws_other_seeds(self):
        draws = set()
        for _ in range(2):
            tf.random.set_seed(1)
            policy = tf.saved_model.load(str(self.shared / "policy"))
            batch = [example(**self.row)] * 100
            draws.add(
                call(policy, "sample_examples", examples=batch)["action"].tobytes()
            )
        self.assertLen(draws, 2)

    def test_every_kind_of_seed_gives_true_propensities(self):
        inputs = self.inputs(1000)
        for seed in (7, [7], [7] * 1000, range(1000), [4, 5, 4, 6] * 250):
            self.assertDrawsTruly(call(self.policy, "sample", **inputs, seed=seed))
        with self.assertRaisesRegex(Invalid, "seed: expected one for each observation"):
            call(self.policy, "sample", **inputs, seed=[1, 2])

    def test_a_scalar_seed_draws_as_the_function_does(self):
        inputs = self.inputs(50)
        seen = {k.partition("_")[2]: inputs[k] for k in self.row}
        action, _ = self.policy.sample(seen, self.policy.initial_state(50), 7)
        served = call(self.policy, "sample", **inputs, seed=7)
        self.assertAllEqual(served["action"], action)

    def test_a_single_batch_size_counts_rows(self):
        for size in (5, [5], [1] * 5):
            state = call(self.policy, "initial_state", batch_size=size)
            self.assertEqual({len(x) for x in state.values()}, {5})

    def test_joined_requests_get_what_each_would_alone(self):
        """As Serving batches: in a session, padded with copies of the first row."""
        feeds = self.inputs(6) | {
            "observation_x": np.random.default_rng(0).uniform(-1, 1, [6, 2]),
            "seed": np.int32([9, 4, 70, -3, 5, 2]),
            "batch_size": np.ones(6, np.int32),
        }
        feeds["examples"] = np.array(
            [
                example(**self.row | {"observation_x": x})
                for x in feeds["observation_x"]
            ],
            object,
        )
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            signatures = tf.compat.v1.saved_model.load(
                session, ["serve"], str(self.shared / "policy")
            ).signature_def

            def run(name, rows):
                return session.run(
                    {k: x.name for k, x in signatures[name].outputs.items()},
                    {
                        x.name: feeds[k][rows]
                        for k, x in signatures[name].inputs.items()
                    },
                )

            names = [x for x in signatures if not x.startswith("__")]
            self.assertLen(names, 7)
            for name in names:
                inputs, outputs = signatures[name].inputs, signatures[name].outputs
                for info in (*inputs.values(), *outputs.values()):
                    self.assertEqual(info.tensor_shape.dim[0].size, -1, name)
                joined = run(name, [*range(6), 0, 0])
                self.assertEqual({len(x) for x in joined.values()}, {8})
                for rows in ([0], [1, 2, 3], [4, 5]) * (name != "sample_examples"):
                    expected = {k: x[rows] for k, x in joined.items()}
                    self.assertAllClose(run(name, rows), expected, msg=name)


class TableTest(fakes.TestCase):
    def test_examples_have_the_columns_own_names_and_scores_the_labels(self):
        columns = [
            Column("Plan name", "string", labels=["", "free", "pro"]),
            Column("age", "float32", centre=40.0, scale=10.0, flagged=True),
            Column("shop_id", "int64", labels=[5, 2**40]),
            Column("new", "bool"),
        ]
        offers = ["none", "coupon", "gift"]
        table = Schema(columns, Column("offer", "string", labels=offers), {})
        agent = shaken(agents.DQN(*table.specs(), hidden_sizes=(8,)))
        training.export(agent, self.folder)
        policy = tf.saved_model.load(str(self.folder))
        raw = {"Plan name": ["pro", ""], "age": [31.0, np.nan]}
        raw |= {"shop_id": [2**40, 5], "new": [True, False]}
        serialized = [
            example(**{k: x[0] for k, x in raw.items()}, unused=1),
            example(shop_id=5, new=False),
        ]
        tensors = {x.name: tf.constant(raw[x.name], x.dtype) for x in columns}
        values = agent.action_values(table.encode(tensors), {})
        self.assertAllClose(policy.scores(raw, {}), values)
        scored = call(policy, "score_examples", examples=serialized)
        self.assertAllClose(scored["scores"], values)
        self.assertAllEqual(scored["labels"], [offers] * 2)
        served = call(policy, "serve_examples", examples=serialized)
        self.assertAllEqual(served["action"], np.take(offers, np.argmax(values, 1)))
        drawn = call(policy, "sample_examples", examples=serialized)
        self.assertAllClose(
            drawn["log_prob"], policy.log_prob(raw, {}, drawn["action"])
        )
        with self.assertRaisesRegex(Invalid, "shop_id.*required"):
            call(policy, "serve_examples", examples=[example(new=True)])

    def test_float32_blurs_no_label_and_no_timestamp(self):
        columns = (
            Column("rate", "float64", labels=[0.3, 0.1]),
            Column("time", "float64", centre=1.7e9, scale=30.0, flagged=True),
            Column("latitude", "float64", centre=60.0, scale=0.01),
        )
        serialized = [
            example(rate=0.1, time="1700000001.5", latitude=60.25),
            example(rate=0.25, latitude=59.5),
        ]
        self.assertAllEqual(
            examples.parse(serialized, [*map(examples.of_column, columns)]),
            [[0.1, 0.25], [1700000001.5, np.nan], [60.25, 59.5]],
        )


class OwnAgentTest(fakes.TestCase):
    def test_scores_follow_from_a_log_prob_of_your_own(self):
        class Biased(fakes.Scripted):
            def extra_policy_functions(self):
                def log_prob(observation, state, action):
                    return tf.gather(tf.math.log([0.2, 0.8]), action - 3)

                return {"log_prob": (log_prob, self.action_spec)}

        specs = spaces.Box(-1, 1, (2,)), spaces.Discrete(2, start=3)
        scores = SavedPolicy(Biased(*specs)).functions["scores"](X[None], {})
        self.assertAllClose(np.exp(scores), [[0.2, 0.8]])
        training.export(fakes.Scripted(*specs, [4]), self.folder)
        policy = tf.saved_model.load(str(self.folder))
        self.assertCountEqual(
            policy.signatures, ["serving_default", "serve_examples", "sample_examples"]
        )
        drawn = call(policy, "sample_examples", examples=[example(observation=X)])
        self.assertAllClose(drawn, {"action": [4]})
