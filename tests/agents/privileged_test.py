"""Critics see `privileged`, and nothing but their values leads from it to a policy.

That no action depends on it is a check of the conformance suite, for every agent.
"""

import dataclasses

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, blocks, networks, testing, utils
from sestet.utils import SestetError, nests, privileged
from tests.agents import support
from tests.agents.workers_test import update_together
from tests.training import fakes

SPEC = {"sensors": support.VECTOR, "privileged": utils.Spec([3])}
REPLAYING = (*support.Q_ACTOR_CRITICS, agents.TD3, agents.TQC, agents.CrossQ)
WITH_CRITICS = (*support.ON_POLICY, *REPLAYING, agents.IQL, agents.CQL)
WITHOUT = (*support.Q_LEARNERS, agents.QRDQN, agents.PQN, agents.BC, *support.BANDITS)


def make(agent_class, **settings):
    if agent_class in (agents.TD3, agents.CrossQ):
        settings["actor_period"] = 1
    return support.make(agent_class, observation_spec=SPEC, **settings)


def observations(length, secret=0):
    """[length, 6], whose `privileged` alone follows `secret`, and has a mean of 50."""
    sensors = np.random.default_rng(0).normal(size=(length, 6, 2))
    hidden = np.random.default_rng(1 + secret).normal(50, size=(length, 6, 3))
    both = {"sensors": sensors, "privileged": hidden}
    return {key: tf.constant(x, tf.float32) for key, x in both.items()}


def steps_of(secret):
    seen = observations(5, secret)
    now, later = (nests.index(seen, x) for x in (slice(4), slice(1, 5)))
    return {"observation": now, "next_observation": later}


def batch_for(agent):
    return support.batch_for(agent, **steps_of(0))


class WiringTest(support.TestCase):
    @support.each(WITH_CRITICS)
    def test_the_policy_learns_the_same_if_the_critics_tell_nothing(self, agent_class):
        """So no weight, statistic or state is shared that could carry the key."""
        learned, encoder = [], Sensors()
        agent = make(agent_class, encoder=encoder, critic=Flat(), seed=1)
        own = [x.variables for x in agent.warm_start_parts().values()]
        first = {x.ref(): x.numpy() for x in agent.variables}
        before, batch = encoder.linear.w.numpy(), batch_for(agent)
        for secret in (0, 1):
            for variable, value in first.items():
                variable.deref().assign(value)
            support.update(agent, batch._replace(**steps_of(secret)))
            self.assertNotAllEqual(before, encoder.linear.w)  # The actor trains it.
            learned.append(support.arrays(tf.nest.flatten(own)))
            statistics = agent.value_trunk.privileged_encoder.variables
            self.assertTrue(any(np.allclose(x, 50, atol=2) for x in statistics))
        for one, other in zip(*learned, strict=True):
            self.assertAllEqual(one, other)

    @parameterized.parameters(agents.A2C, agents.SAC)
    def test_each_loss_has_a_gradient_in_its_own_trunk_only(self, agent_class):
        agent = make(agent_class, recurrent=True, **windows(agent_class))
        batch, state = batch_for(agent), agent.initial_state(6)
        with tf.GradientTape(persistent=True) as tape:
            if agent_class is agents.SAC:
                steps = agent.windows.steps(batch, state, 0.9, tf.ones([6]))
                total, metrics, _ = agent.loss(steps, 0)
                critic = metrics["critic_loss"]
            else:
                rollout = agent.heads.begin(batch, tf.ones([6]), state)
                total, metrics = agent.loss(rollout, agent.heads.evaluate(rollout))
                critic = agent.value_cost * metrics["value_loss"]

        def slopes(loss, trunk):
            weights = trunk.trainable_variables
            found = tape.gradient(loss, weights, unconnected_gradients="zero")
            return np.concatenate([np.ravel(x) for x in found])

        self.assertFalse(slopes(critic, agent.trunk).any())
        self.assertTrue(slopes(total, agent.trunk).any())
        self.assertTrue(slopes(critic, agent.value_trunk).any())
        self.assertAllClose(*(slopes(x, agent.value_trunk) for x in (total, critic)))

    @parameterized.parameters(agents.A2C, agents.IMPALA)
    def test_acting_carries_the_memory_that_learning_unrolls(self, agent_class):
        agent = make(agent_class, recurrent=True)
        seen, state, rows = observations(4), agent.initial_state(6), []
        for t in range(3):
            value = agent.value(nests.index(seen, t), state)
            action, extras, state = agent.act(nests.index(seen, t), state, t)
            rows.append((value, action, extras))
        values, action, extras = tf.nest.map_structure(lambda *x: tf.stack(x), *rows)
        no = tf.zeros([3, 6], tf.bool)
        now, later = (nests.index(seen, x) for x in (slice(3), slice(1, 4)))
        batch = utils.Transition(now, action, tf.zeros([3, 6]), no, no, later, extras)
        rollout = blocks.Rollout(batch, agent.initial_state(6), tf.ones([3, 6]))
        outputs = agent.heads.evaluate(rollout)
        self.assertAllClose(outputs.values, values)
        self.assertAllClose(nests.index(outputs.after, -1), state)
        self.assertAllClose(agent.heads.baselines(rollout, outputs)[1][:-1], values[1:])
        cleared = agent.reset_state(state, tf.ones([6], tf.bool))
        self.assertAllEqual(cleared["privileged"][0], tf.zeros([6, 8]))

    def test_the_values_of_actions_are_the_critics_at_the_policys_action(self):
        agent = make(agents.SAC)
        seen = nests.index(observations(1), 0)
        action = agent.serve(privileged.without(seen), {}, 0)[0]
        value = agent.action_values(seen, {}, action)
        self.assertAllClose(agent.value(seen, {}), value)
        each = agent.action_values(seen, {})
        self.assertAllClose(tf.gather(each, action["choice"], batch_dims=1), value)
        with self.assertRaisesRegex(SestetError, "observation/privileged is missing"):
            agent.value(privileged.without(seen), {})

    def test_two_workers_take_the_step_of_one_with_memory(self):
        settings = {"optimizer": snt.optimizers.SGD, "recurrent": True}
        alone, *team = (make(agents.A2C, **settings) for _ in range(3))
        batch = nests.index(batch_for(alone), slice(2))
        support.update(alone, batch)
        update_together(team, batch)
        for agent in team:
            self.assertAllClose(
                *(support.arrays(x.variables) for x in (agent, alone)), atol=1e-5
            )

    def test_hidio_keeps_it_to_the_critics_of_both_levels(self):
        agent = make(agents.HIDIO, skill_length=2)
        support.update(agent, batch_for(agent))
        for inner in (agent.scheduler, agent.worker):
            statistics = inner.value_trunk.privileged_encoder.variables
            self.assertTrue(any(np.allclose(x, 50, atol=2) for x in statistics))
        self.assertEqual(agent.trunk.size, 2)  # The discriminator's.


def windows(agent_class):
    return {"burn_in": 1, "sequence_length": 3} if agent_class is agents.SAC else {}


class Sensors(snt.Module):
    def __init__(self):
        super().__init__()
        self.linear = networks.linear(4)

    def __call__(self, observation):
        assert list(observation) == ["sensors"]
        return self.linear(observation["sensors"])


class Flat(snt.Module):
    """A critic's hidden layer that passes on any continuous action, and no feature."""

    def __call__(self, inputs):
        # 4 features of the sensors and 3 of `privileged` come first.
        return tf.concat([tf.ones_like(inputs[:, :1]), inputs[:, 7:]], 1)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class OwnLoss(agents.SAC):
    def loss(self, steps, seed):
        return super().loss(steps, seed)


class SharedEncoder(agents.A2C):
    def make_trunk(self, **changes):
        return super().make_trunk(encoder=self.encoder, **changes)


class Peeking(agents.A2C):
    def act(self, observation, state, seed, greedy=False):
        if privileged.is_in(observation):
            observation = observation | {"cue": observation["privileged"]}
        return super().act(observation, state, seed, greedy)


class RefusalTest(support.TestCase):
    @support.each(WITHOUT)
    def test_an_agent_without_a_separate_critic(self, agent_class):
        with self.assertRaisesRegex(
            SestetError, "no critic that is separate.*hide_privileged"
        ):
            make(agent_class)

    @parameterized.parameters(agents.DQN, agents.LinUCB, agents.A2C)
    def test_the_key_can_be_made_an_ordinary_one(self, agent_class):
        agent = make(agent_class, hide_privileged=False)
        self.assertIs(agent.value_trunk, agent.trunk)
        self.assertEqual(agent.policy_observation_spec, SPEC)
        seen = [nests.index(observations(1, secret), 0) for secret in (0, 1)]
        small = [x | {"privileged": x["privileged"] - 50} for x in seen]
        self.assertNotAllEqual(*(agent.trunk(x, {})[0] for x in small))

    def test_settings_that_join_actor_and_critic(self):
        with self.assertRaisesRegex(SestetError, "critics choose the actions"):
            agents.CQL(SPEC, support.CHOICE)
        with self.assertRaisesRegex(SestetError, "`head` computes the policy and"):
            agents.A2C(SPEC, support.CHOICE, head=networks.PolicyBaselineHead(3))
        with self.assertRaisesRegex(SestetError, "nothing else to see"):
            agents.A2C({"privileged": support.VECTOR}, support.CHOICE)

    def test_a_users_agent_must_declare_it(self):
        for agent_class in (OwnLoss, fakes.Scripted):
            with self.assertRaisesRegex(SestetError, "takes_privileged = True"):
                agent_class(SPEC, support.CHOICE)
        self.assertTrue(type("Same", (agents.SAC,), {}).takes_privileged)
        declared = type("Declared", (OwnLoss,), {"takes_privileged": True})
        self.assertTrue(make(declared).has_privileged)
        with self.assertRaisesRegex(SestetError, "weights of its own"):
            make(SharedEncoder, encoder=Sensors())

    def test_a_trunk_ignores_it_by_default(self):
        trunk = networks.Trunk(SPEC, networks.ActionCodec(support.CHOICE))
        self.assertEqual(trunk.size, 2)

    def test_the_conformance_suite_finds_a_leak(self):
        def make_agent(_, observation_spec, action_spec, discount):
            return Peeking(observation_spec, action_spec, hidden_sizes=(4,))

        case = type("Case", (testing.AgentTestCase,), {"make_agent": make_agent})
        with self.assertRaisesRegex(AssertionError, "act/"):
            case("test_privileged").test_privileged()
