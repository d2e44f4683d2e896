"""A `Trainer` on logged data, and the export of a policy for a table."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.training.logged import feeds
from tests.data import support
from tests.data.support import OFFERS, shop
from tests.training import fakes

PEOPLE = {"plan": ["pro", "free", "free"], "age": [50.0, 25.0, 58.0]}
BEST = [b"upgrade", b"coupon", b"nothing"]


def build(agent_class, data, **settings):
    return agent_class(data.observation_spec, data.action_spec, **settings)


def tensors(columns):
    return {name: tf.constant(x) for name, x in columns.items()}


def train(agent, data, steps, run_dir=None, **options):
    options = {"progress": False, "log_every": steps} | options
    return training.Trainer(agent, data, run_dir, **options).run(steps)


class ReplayedTest(support.TestCase, parameterized.TestCase):
    @parameterized.named_parameters(
        ("in_memory", {}, 6, {"eager": True, "held_out": 0}),
        ("streamed", {"capacity": 128}, 30, {"xla": False}),
    )
    def test_a_resumed_run_equals_an_unbroken_one(self, replay, steps, options):
        self.enterContext(fakes.without_policies())
        columns = np.random.default_rng(0).uniform(-1, 1, [5, 600])
        columns = dict(zip(("x", "y", "z", "action", "reward"), columns, strict=True))
        data = self.load(self.write(columns), envs.load("Pendulum-v1"))
        run = self.path("run")
        replay = agents.ReplaySettings(batch_size=16, **replay)
        whole, first, second, third = (
            build(fakes.Summing, data, replay=replay) for _ in range(4)
        )
        train(whole, data, steps, **options)
        train(first, data, steps // 2 - 2, run, log_every=4, **options)
        train(second, data, steps, run, **options)
        self.assertAllEqual(whole.total, second.total)
        with self.assertRaisesRegex(utils.SestetError, "its logged data is 600 rows"):
            other = self.load(self.write(columns | {"x": -columns["x"]}), like=data)
            train(third, other, 40, run, **options)

    def test_a_stream_mixes_sorted_rows_and_holds_episodes_out(self):
        ordered = {"x": [0.5] * 4000, "action": [0] * 2000 + [1] * 2000}
        data = self.load(self.write(ordered | {"reward": [0] * 4000}))
        replay = agents.ReplaySettings(capacity=1024, batch_size=64)
        agent = build(
            agents.BC, data, hidden_sizes=(), replay=replay, learning_rate=3e-3
        )
        lines = []
        train(agent, data, 300, log_every=30, callbacks=[lines.append], xla=False)
        for line in lines:
            self.assertNear(line["loss"], np.log(2), 0.03)
            self.assertNear(line["held_out_loss"], np.log(2), 0.03)

    def test_only_cloning_does_without_rewards(self):
        data = self.load(self.write({"x": [0.5, 1.5] * 5, "action": ["a", "b"] * 5}))
        line = train(
            build(agents.BC, data, hidden_sizes=()), data, 1, eager=True, held_out=0
        )
        self.assertNear(line["loss"], np.log(2), 0.05)
        with self.assertRaisesRegex(
            utils.SestetError, "no column 'reward'.*Table.reward"
        ):
            train(build(agents.DQN, data, hidden_sizes=()), data, 1)

    def test_the_unseen_label_is_trained_as_often_as_new_labels_come_up(self):
        names = [f"n{i if i < 20 else i % 2}x" for i in range(2, 402)]
        data = self.load(self.write({"name": names, "action": ["a"] * 400}))
        agent = build(agents.BC, data, hidden_sizes=())
        store = data.contents.store
        feed = feeds.Feed(agent, agent.data_request.replay, store, np.zeros(0), ())
        feed.fill()
        codes = [
            feed.replay.sample(i).batch.observation["labels"]["name"] for i in range(8)
        ]
        self.assertNear(np.mean(np.equal(codes, 0)), 18 / 400, 0.02)

    def test_held_out_losses_show_overfitting(self):
        rng = np.random.default_rng(0)
        noise = {f"x{i}": rng.normal(size=100) for i in range(10)}
        noise |= {"action": rng.integers(2, size=100), "reward": [0] * 100}
        data = self.load(self.write(noise))
        agent = build(agents.BC, data, hidden_sizes=(64,), learning_rate=1e-2)
        line = train(agent, data, 400, held_out=0.3, log_every=200)
        self.assertLess(line["loss"], 0.05)
        self.assertGreater(line["held_out_loss"], 1.0)


class OnlineTest(support.TestCase):
    def test_it_evaluates_on_an_environment_and_goes_on_online(self):
        env = envs.load("Pendulum-v1", 2, max_episode_steps=4)
        specs, logs = (env.observation_spec, env.action_spec), self.path("logs")
        training.record(fakes.Summing(*specs), env, logs, steps=40)
        offline, run = agents.CQL(*specs, hidden_sizes=(8,)), self.path("run")
        options = {"eval_env": env, "eval_episodes": 2, "eager": True}
        line = train(offline, training.load_data(logs), 1, run, **options)
        self.assertEqual(line["eval_length"], 4)
        self.assertNotIn("held_out_loss", line)
        online, seen = agents.SAC(*specs, hidden_sizes=(8,), seed=1), env.reset(0)[1]
        training.warm_start(online, run)
        self.assertAllEqual(online.serve(seen, {}, 0)[0], offline.serve(seen, {}, 0)[0])


class TablePolicyTest(support.TestCase, parameterized.TestCase):
    def test_the_export_takes_raw_columns_and_gives_the_labels(self):
        columns = shop(3000)
        columns["age"] = ["", *columns["age"][1:]]
        data, run = self.load(self.write(columns)), self.path("run")
        train(
            build(agents.LinUCB, data, epsilon=0.3, alpha=0), data, 100, run, eager=True
        )
        training.export(run, out := self.path("policy"))
        policy = tf.saved_model.load(out)
        self.assertAllEqual(policy.act(tensors(PEOPLE)), BEST)
        strange = tensors({"plan": ["gold", " Pro\xa0"], "age": [20.0, np.nan]})
        self.assertAllEqual(policy.act(strange), [b"coupon", b"upgrade"])
        asked = tf.constant(["upgrade", "upgrade", "gift"])
        chances = np.exp(policy.log_prob(tensors(PEOPLE), {}, asked))
        self.assertAllClose(chances, [0.8, 0.1, 0])
        many = {f"observation_{k}": tf.constant(x * 30) for k, x in PEOPLE.items()}
        served = policy.signatures["sample"](**many, seed=tf.constant(3))
        expected = np.where(served["action"] == BEST * 30, 0.8, 0.1)
        self.assertAllClose(np.exp(served["log_prob"]), expected)
        self.assertSetEqual(set(expected), {0.8, 0.1})
        with self.assertRaisesRegex(utils.SestetError, "LiteRT.*'plan'"):
            training.export(run, self.path("policy.tflite"))

    def test_an_action_that_the_policy_lacks_is_named(self):
        data, later = self.load(self.write(shop())), shop(9)
        later["action"][4] = "gift"
        with self.assertRaisesRegex(utils.SestetError, "row 5: 'gift'.*Table.actions"):
            train(build(agents.LinUCB, data), training.Table(self.write(later)), 1)
        roomy = self.load(self.write(shop()), actions=[*OFFERS, "gift"])
        agent = build(agents.LinUCB, roomy)
        train(agent, training.Table(self.write(later)), 1, eager=True)
        self.assertEqual(float(agent.posterior.sums.gram[3, -1, -1]), 1)

    def test_a_labelled_table_is_a_bandit(self):
        columns = support.customers(np.random.default_rng(0), 200)
        columns["label"] = np.where(columns["plan"] == "pro", "yes", "no")
        env = training.table_bandit(
            training.Table(self.write(columns), action="label"), 4
        )
        line = train(build(agents.LinUCB, env), env, 400, log_every=200, xla=False)
        self.assertEqual((line["regret"], line["eval_return"]), (0, 1))
