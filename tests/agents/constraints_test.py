"""The multiplier of a `cost_limit`, and what PPO and SAC make of it, by value."""

import math
import types

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, blocks, training, utils
from sestet.utils import nests
from tests.agents import support


def _rows(cost, done):
    return utils.Transition(
        (), (), cost, done, np.zeros_like(done), (), (), {"cost": np.float32(cost)}
    )


def _episodes(costs, length=4):
    """One column for each of `costs` [episodes, B], spread over `length` steps."""
    cost = np.repeat(costs, length, 0) / length
    done = np.arange(len(cost))[:, None] % length == length - 1
    return _rows(cost, np.broadcast_to(done, cost.shape))


def _multipliers(rows, length, limit, period):
    """Lambda after each rollout of `length` rows."""
    owner = types.SimpleNamespace(reducer=utils.Reducer())
    constraint = blocks.CostLimit(owner, limit, period)

    @tf.function(autograph=False)
    def step(part):
        constraint.observe(part)
        return constraint.advance()

    starts = range(0, len(rows.reward), length)
    return np.array([step(nests.index(rows, np.s_[t : t + length])) for t in starts])


class MultiplierTest(support.TestCase):
    def test_a_steady_excess_by_hand(self):
        # Episodes span rollouts. Each costs 15, and the controller aims at 9.8.
        found = _multipliers(_episodes(np.full([24, 2], 15.0)), 3, 10.0, period=64)
        error, periods = 0.52, 93 * 2 / 64  # The first three rows end no episode.
        rise = error * math.exp(-periods / 2)
        self.assertEqual(found[0], 0)
        self.assertAllClose(
            found[-1], math.expm1(1.5 * error + 0.3 * error * periods + 0.5 * rise)
        )

    def test_neither_units_nor_the_rollouts_length_matter(self):
        trend = 10 + 5 * np.sin(np.arange(256) / 50)[:, None]
        costs = trend * np.random.default_rng(0).uniform(0.8, 1.2, [256, 8])
        expected = _multipliers(_episodes(costs), 32, 10.0, period=2048)
        self.assertGreater(expected.max(), 1.5)
        self.assertLess(expected[-1], 0.1)
        found = _multipliers(_episodes(costs * 1e-6), 32, 1e-5, period=2048)
        self.assertAllClose(found, expected, rtol=1e-4)
        found = _multipliers(_episodes(costs), 2, 10.0, period=2048)[15::16]
        self.assertAllClose(np.log1p(found), np.log1p(expected), atol=0.03)

    def test_a_traced_function_follows_a_new_limit_which_is_not_saved(self):
        owner = types.SimpleNamespace(reducer=utils.Reducer())
        constraint, rows = blocks.CostLimit(owner, 100, 8), _episodes([[15.0]])
        observe = tf.function(lambda: constraint.observe(rows), autograph=False)
        observe()
        self.assertEqual(constraint.multiplier(), 0)
        blocks.CostLimit.change(constraint, 5)
        observe()
        self.assertGreater(constraint.multiplier(), 1)
        self.assertFalse(any(np.all(x == 5) for x in constraint.variables))

    def test_a_rare_cost_counts_in_full(self):
        # One episode in 100 fails. Most periods see none, and the mean still decides.
        costs = (np.arange(400)[:, None] % 100 == 99).astype(float)
        for limit, grows in (0.008, True), (0.0125, False), (0.0, True):
            found = _multipliers(_episodes(costs, 1), 10, limit, period=10)
            self.assertEqual(found[-2] > found[-12] + 0.01, grows, limit)


def _batch(agent, reward_unit=1.0, cost_unit=1.0):
    """Episodes of two steps, which cost about 4 units."""
    batch = support.batch_for(agent, terminated=[[0], [1], [0], [1]])
    cost = 2 + batch.action["levels"][..., 0]
    return batch._replace(
        reward=batch.reward * reward_unit, signals={"cost": cost * cost_unit}
    )


def _learn(agent, batch):
    if agent.data_request.replay:
        agent.data_request.constraint.observe(batch)
    return support.update(agent, batch)


class AgentsTest(support.TestCase):
    @support.each([agents.PPO, agents.SAC])
    def test_an_update_is_the_same_in_any_units(self, agent_class):
        def policy_after(limit, *units):
            agent = support.make(
                agent_class,
                cost_limit=limit,
                normalize_rewards=True,
                optimizer=snt.optimizers.SGD,
                learning_rate=0.1,
            )
            metrics = _learn(agent, _batch(agent, *units))
            weights = [np.ravel(x) for x in agent.policy_head().trainable_variables]
            return np.concatenate(weights), metrics["cost_multiplier"]

        expected, multiplier = policy_after(2.0)
        self.assertGreater(multiplier, 1)
        self.assertAllClose(policy_after(2e4, 1e-3, 1e4)[0], expected, atol=1e-6)
        free, multiplier = policy_after(100.0)
        self.assertEqual(multiplier, 0)
        self.assertNotAllClose(free, expected, atol=1e-4)

    def test_ppos_advantages_by_hand(self):
        agent = support.make(agents.PPO, cost_limit=1.0, critic=support.Constant())
        batch = _batch(agent)._replace(terminated=tf.ones([4, 6], tf.bool))
        rollout = agent.heads.begin(batch, tf.ones([6]), {})
        rollout = agent.advantages(rollout, agent.heads.evaluate(rollout))
        reward, cost = (
            (x - np.mean(x)) / np.std(x) for x in (batch.reward, batch.signals["cost"])
        )
        weight = agent.costs.constraint.multiplier()
        self.assertGreater(weight, 1)
        expected = (reward - weight * cost) / (1 + weight)
        self.assertAllClose(rollout.advantages, expected, atol=1e-5)

    def test_a_signal_is_summed_as_the_reward_is(self):
        batch = support.batch_for(support.make(agents.DQN), truncated=np.eye(4, 6))
        batch = batch._replace(signals={"cost": 2 * batch.reward})
        steps = blocks.Windows(n_step=3).steps(batch, {}, 0.9, tf.ones([6]))
        self.assertAllClose(steps.signal("cost"), 2 * steps.reward)

    def test_tqc_measures_its_episodes_through_its_replay_buffer(self):
        replay = agents.ReplaySettings(capacity=60, batch_size=4)
        agent = support.make(agents.TQC, cost_limit=2.0, replay=replay)
        batch = _batch(agent)
        with self.assertRaisesRegex(utils.SestetError, "Replay.for_agent"):
            support.update(agent, batch)
        replay = training.Replay.for_agent(agent, 6)
        replay.add(batch)
        metrics = support.update(agent, replay.sample(0).batch)
        self.assertGreater(metrics["cost_multiplier"], 1)

    def test_a_limit_is_never_silently_ignored(self):
        class Own(agents.PPO):
            def advantages(self, rollout, outputs):
                return self.heads.advantages(rollout, outputs)

        agent = support.make(Own, cost_limit=1.0)
        with self.assertRaisesRegex(utils.SestetError, "Own would ignore"):
            support.update(agent, _batch(agent))
        with self.assertRaisesRegex(utils.SestetError, "no signal 'cost'"):
            support.update(agent, support.batch_for(agent))
        agent.cost_limit = 3.0
        self.assertEqual(agent.data_request.constraint.limit, 3.0)
        with self.assertRaisesRegex(utils.SestetError, "cannot be added"):
            support.make(agents.SAC).cost_limit = 3.0
        with self.assertRaisesRegex(utils.SestetError, "cannot set 'cost_limit'"):
            support.make(agents.HIDIO, worker_settings={"cost_limit": 1.0})

    @support.each([agents.PPO, agents.SAC])
    def test_the_costs_critic_sees_privileged_with_memory(self, agent_class):
        spec = {"seen": support.VECTOR, "privileged": support.VECTOR}
        agent = support.make(
            agent_class,
            observation_spec=spec,
            recurrent=True,
            cost_limit=1.0,
            **support.known(agent_class, burn_in=1, sequence_length=3),
        )
        seen = {key: np.random.normal(size=[4, 6, 2]).astype("f") for key in spec}
        batch = support.batch_for(
            agent, observation=seen, next_observation=seen, terminated=True
        )
        before = [x.numpy() for x in agent.costs.trainable_variables]
        _learn(agent, batch._replace(signals={"cost": 2 + batch.reward}))
        inputs = agent.value_trunk.size + 2 * (agent_class is agents.SAC)
        self.assertIn((inputs, 8), [x.shape for x in before])
        for old, new in zip(before, agent.costs.trainable_variables, strict=True):
            self.assertNotAllClose(old, new)
