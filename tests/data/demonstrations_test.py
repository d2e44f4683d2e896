"""What demonstrations add to an agent's batches and losses."""

import dataclasses
import types

import numpy as np
import tensorflow as tf

from sestet import agents, envs, networks, testing, training, utils
from sestet.data.demonstrations import Demonstrations, MixedReplay
from sestet.utils import SestetError, nests
from sestet.utils.variables import checkpoint_names
from tests.agents import support

NO_ENV = types.SimpleNamespace(signal_names=())


def rows(count=6, start=100.0, observe=lambda x: x, action=1, **fields):
    """Episodes of three steps, whose observation and reward count up from `start`."""
    now = np.arange(count, dtype=np.float32) + np.float32(start)
    seen, ends = np.stack([now, -now], 1), np.arange(count) % 3 == 2
    action = tf.nest.map_structure(lambda x: np.stack([x] * count), action)
    both = observe(seen), observe(seen + np.float32([1, -1]))
    steps = utils.Transition(both[0], action, now, ends, ends & False, both[1])
    return steps._replace(**fields)


def as_batch(steps):
    return tf.nest.map_structure(lambda x: tf.constant(x[None]), steps)


def nothing():
    return tf.constant(0.0), {}


def logged(steps, like=None):
    return training.load_data(tf.data.Dataset.from_tensor_slices(steps), like)


def mixed(agent, shown, own, env=NO_ENV):
    buffer = training.Replay.for_agent(agent, 1, None if env is NO_ENV else env)
    states = agent.initial_state(len(own.reward))
    for part in (np.s_[:6, None], np.s_[6:, None]):
        buffer.add(*nests.index((own, states), part))
    return MixedReplay(buffer, Demonstrations(agent, logged(shown, agent), env))


def settings(**changes):
    return agents.ReplaySettings(capacity=6, batch_size=200, **changes)


class SamplingTest(support.TestCase):
    def test_logged_data_gives_windows_eagerly_and_under_xla(self):
        data = logged(rows(signals={"cost": np.float32(range(6))}))
        compiled = tf.function(lambda seed: data.sample(60, seed, 2), jit_compile=True)
        batch = compiled(tf.constant([1, 2]))
        self.assertAllEqual(batch.reward, data.sample(60, [1, 2], 2).reward)
        self.assertCountEqual(set(batch.reward[0].numpy()), range(100, 106))
        self.assertAllEqual(batch.reward[1] - 100, (batch.reward[0] - 99) % 6)
        self.assertAllEqual(batch.signals["cost"], batch.observation[..., 0] - 100)
        self.assertAllEqual(batch.done, batch.reward % 3 == 0)
        with self.assertRaisesRegex(SestetError, "batch_size"):
            data.sample(0, 0)

    def test_half_of_the_windows_are_demonstrated_after_the_buffer_has_wrapped(self):
        agent = support.make(agents.DQN, replay=settings(), n_step=3, discount=0.5)
        sample = mixed(agent, rows(), rows(12, 0)).sample(0, 0.0)
        own, shown = np.split(sample.batch.reward[0].numpy(), 2)
        self.assertEqual((set(own), set(shown)), ({6, 7, 8, 9}, set(range(100, 106))))
        steps = agent.windows.steps(sample.batch, sample.state, 0.5, sample.weights)
        returns = dict(zip(shown, steps.reward[100:].numpy(), strict=True))
        self.assertAllClose([returns[x] for x in (100, 101, 105)], [176, 152, 105])

    def test_an_agent_that_only_clones_gets_none_of_its_own_rows(self):
        agent = support.make(agents.BC, support.CHOICE, replay=settings())
        reward = mixed(agent, rows(), rows(12, 0)).sample(0, 0.0).batch.reward
        self.assertAllEqual(reward >= 100, np.ones([1, 200]))

    def test_each_half_has_its_own_priorities(self):
        agent = support.make(
            agents.DQN, replay=settings(priority_exponent=1.0), n_step=1
        )
        replay = mixed(agent, rows(), rows(12, 0))
        first = replay.sample(0, 0.0)
        favoured = np.isin(first.batch.reward[0], [7, 104])
        replay.update_priorities(first.keys, tf.where(favoured, 1e4, 1e-3))
        self.assertAllEqual(
            replay.sample(1, 0.0).batch.reward[0], [7] * 100 + [104] * 100
        )

    def test_hindsight_relabels_them_but_not_for_imitation(self):
        env = envs.load("BitFlip-v0", 1, bits=2)
        hindsight = agents.Hindsight(probability=1.0)
        agent = agents.DQN(
            env.observation_spec,
            env.action_spec,
            replay=settings(hindsight=hindsight),
            n_step=1,
            hidden_sizes=(),
        )

        def flips(count, bits, reward=-1.0):
            goal, ones = np.ones([count, 2], "f"), np.ones(count, "f")
            before, after = (
                {"achieved_goal": goal * x, "desired_goal": goal}
                for x in np.float32([[0, 0], bits])
            )
            action = np.full(count, np.argmax(bits))
            return utils.Transition(
                before, action, reward * ones, ones < 0, ones > 0, after
            )

        replay = mixed(agent, flips(2, [0, 1]), flips(12, [1, 0]), env)
        batch = replay.sample(0, 0.0).batch
        goals = [[1, 0]] * 100 + [[0, 1]] * 100
        self.assertAllEqual(batch.observation["desired_goal"][0], goals)
        self.assertAllEqual(batch.reward, np.zeros([1, 200]))
        imitated, _ = replay.demonstrations.draw(0)
        self.assertAllEqual(np.unique(imitated.observation["desired_goal"]), [1])
        with self.assertRaisesRegex(SestetError, "differs from its reward"):
            mixed(agent, flips(2, [0, 1], 5.0), flips(12, [1, 0]), env).sample(0, 0.0)

    def test_a_memory_is_what_acting_would_have_had_with_a_critics_too(self):
        spec = {"seen": support.VECTOR, "privileged": support.VECTOR}
        agent = support.make(
            agents.SAC, support.CHOICE, spec, recurrent=True, layer_norm=False
        )
        steps = rows(3, 0, lambda x: {"seen": x, "privileged": x * x})
        batch, state = Demonstrations(agent, logged(steps, agent), NO_ENV).draw(0)
        self.assertEqual(batch.reward.shape, [8, 16])
        acted = [agent.initial_state(1)]
        for row in range(2):
            seen, action = nests.index(steps[:2], np.s_[row : row + 1])
            after = agent.act(seen, acted[-1], 0)[2]
            acted.append(agent.trunk.record(after, action))
        acted = tf.nest.map_structure(lambda *x: np.concatenate(x), *acted)
        self.assertAllClose(state, nests.index(acted, np.int32(batch.reward[0])))
        self.assertGreater(np.abs(state["privileged"]).max(), 0.01)


class LossTest(support.TestCase):
    def test_the_margin_loss_is_over_the_allowed_actions(self):
        spec = {"x": support.VECTOR, "action_mask": utils.Spec([3], tf.bool)}
        agent = support.make(
            agents.DQN, None, spec, critic=support.Constant(), dueling=False, margin=0.5
        )
        support.set_biases(agent.critics, [2.0, 1.0, 0.75])
        for mask, loss in ([1, 1, 1], 1.5), ([0, 1, 1], 0.25), ([0, 1, 0], 0.0):
            steps = rows(1, 0, lambda x, m=mask: {"x": x, "action_mask": np.bool_([m])})
            found, _ = agent.expect_demonstrations().loss(as_batch(steps), {})
            self.assertAllClose(found, loss)

    def test_the_cloning_loss_fades(self):
        agent = support.make(agents.A2C, support.CHOICE, actor=support.Constant())
        support.set_biases(agent.heads.policy, np.log([0.7, 0.2, 0.1]))
        batch = as_batch(rows())
        for steps, weight in (0, 1.0), (25_000, 0.5), (10**6, 0.0):
            agent.steps.assign(steps)
            loss, metrics = agent.expect_demonstrations().loss(batch, {})
            self.assertAllClose(
                [loss, metrics["cloning_loss"]], -np.log(0.2) * np.r_[weight, 1]
            )

    @support.each((agents.PPO, agents.PQN, agents.C51, agents.CrossQ, agents.SARSA))
    def test_it_joins_the_gradient_only_within_the_context(self, agent_class):
        more = {"replay": None} if agent_class is agents.SARSA else {}
        agent = support.make(agent_class, imitation_weight=1e6, **more)
        imitation, batch = agent.expect_demonstrations(), support.batch_for(agent)
        with imitation.of(lambda seed: (batch, {})):
            metrics = support.update(agent, batch)
        self.assertAllClose(metrics["loss"], 1e6 * metrics[imitation.name], rtol=0.01)
        self.assertGreater(metrics["gradient_norm"], 1e4)
        self.assertNotIn(imitation.name, imitation.optimizer.minimize(nothing))

    def test_the_conformance_suite_finds_a_loss_or_a_signal_that_is_misused(self):
        class Careless(agents.A2C):
            def expect_demonstrations(self):
                idle = self.make_optimizer(self.trunk, self.heads)
                return dataclasses.replace(
                    super().expect_demonstrations(), optimizer=idle
                )

            def update(self, batch, *others):
                reward = sum(batch.signals.values(), batch.reward)
                return super().update(batch._replace(reward=reward), *others)

        def make_agent(_, *specs):
            return Careless(*specs[:2], hidden_sizes=(), rollout_length=1)

        case = type("Case", (testing.AgentTestCase,), {"make_agent": make_agent})
        with self.assertRaisesRegex(AssertionError, "cloning_loss joins no step"):
            case("test_demonstrations").test_demonstrations()
        with self.assertRaisesRegex(AssertionError, "variables/"):
            case("test_signals").test_signals()


class LayerNormTest(support.TestCase):
    def has_it(self, agent):
        found = any(isinstance(x, networks.LayerNormMLP) for x in agent.submodules)
        self.assertEqual(agent.data_request.settings["layer_norm"], found)
        return found

    @support.each((agents.SAC, agents.TD3, agents.IQL))
    def test_new_critics_get_it_and_all_weights_stay(self, agent_class):
        agent = support.make(agent_class)
        self.assertFalse(self.has_it(agent))
        before = {
            name: x.assign(x + 1).numpy()
            for name, x in checkpoint_names.weights(agent).items()
            if x.trainable
        }
        agent.expect_demonstrations()
        self.assertTrue(self.has_it(agent))
        after = checkpoint_names.weights(agent)
        self.assertAllClose({name: after[name].numpy() for name in before}, before)
        inputs = tf.ones([1, agent.trunk.size]), tf.ones([1, 2])
        self.assertAllClose(agent.target.critics(*inputs), agent.critics(*inputs))

    def test_trained_or_chosen_critics_do_not(self):
        trained = support.make(agents.DQN)
        trained.steps.assign(1)
        for agent in (trained, support.make(agents.DQN, layer_norm=False)):
            agent.expect_demonstrations()
            self.assertFalse(self.has_it(agent))
