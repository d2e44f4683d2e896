"""Frozen copies of an agent."""

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.utils import nests
from tests.agents import support
from tests.training import fakes

OBSERVATIONS = np.float32(np.random.default_rng(0).normal(size=[5, 2]))


def shake(agent):
    random = np.random.default_rng(1)
    for weight in agent.trainable_variables:
        weight.assign(random.normal(size=weight.shape))


class Rival(fakes.Walk):
    """Pays the action of its opponent."""

    def transition(self, state, action, seed):
        answer = self.opponent.act(self.observe(state))
        return state, tf.cast(answer, tf.float32), tf.zeros([self.num_envs], tf.bool)


class HostRival(fakes.Counter):
    def __init__(self, opponent):
        super().__init__()
        self.player = opponent.player()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.player(observation)), *rest


class FrozenTest(fakes.QuickCase):
    saves_policies = False

    @parameterized.parameters(
        lambda: support.make(agents.SAC, recurrent=True),
        lambda: support.make(agents.PPO, actor=keras.layers.Dense(4, "tanh")),
        lambda: support.make(agents.IMPALA),
        lambda: support.make(agents.HIDIO, support.LEVELS),
        lambda: support.make(agents.LinearThompson),
    )
    def test_it_acts_as_the_agent_did_until_it_is_refreshed(self, make):
        agent = make()
        frozen = training.FrozenPolicy(agent)
        state, player = frozen.initial_state(5), frozen.player()
        self.assertAllClose(state, agent.initial_state(5))

        def of_the_agent():
            return [agent.serve(OBSERVATIONS, state, 3, x) for x in (True, False)]

        @tf.function(jit_compile=True, autograph=False)
        def of_the_copy():
            return [
                frozen.step(OBSERVATIONS, state),
                frozen.sample(OBSERVATIONS, state, 3),
            ]

        def assert_acts_as(expected):
            self.assertAllClose(of_the_copy(), expected, atol=1e-5)
            player.reset()
            own = frozen.initial_state(1)
            for observation in OBSERVATIONS:
                action, own = frozen.step(observation[None], own)
                self.assertAllClose(
                    player(observation), nests.index(action, 0), atol=1e-5
                )

        before = of_the_agent()
        shake(agent)
        self.assertNotAllClose(of_the_agent(), before)
        assert_acts_as(before)
        frozen.refresh()
        assert_acts_as(of_the_agent())
        self.assertEmpty(frozen.trainable_variables)

    def test_a_player_draws_from_the_policy_and_checks_its_input(self):
        agent = support.make(agents.PPO, support.CHOICE)
        shake(agent)
        frozen = training.FrozenPolicy(agent)
        self.assertEmpty([x for x in frozen._copies if "critic" in x])
        player = frozen.player(sample=True)
        draws = [player(OBSERVATIONS[0]) for _ in range(3000)]
        expected = agent.action_distribution(OBSERVATIONS[:1], {}).probs_parameter()
        self.assertAllClose(
            np.bincount(draws, minlength=3) / 3000, expected[0], atol=0.03
        )
        other = frozen.player(sample=True)
        self.assertNotEqual([other(OBSERVATIONS[0]) for _ in range(200)], draws[:200])
        with self.assertRaisesRegex(
            utils.SestetError, r"a single observation, of shape \(2,\)"
        ):
            player(OBSERVATIONS)

    @parameterized.parameters("graph", "host")
    def test_an_opponent_is_refreshed_and_checkpointed(self, place):
        def run(steps, eager):
            if place == "graph":
                env = Rival(1)
                agent = fakes.Scripted(env.observation_spec, env.action_spec, (0, 1, 0))
                env.opponent = frozen = training.FrozenPolicy(agent)
            else:
                spaces = fakes.Counter.observation_space, fakes.Counter.action_space
                agent = fakes.Scripted(*spaces, (0, 1, 0))
                frozen = training.FrozenPolicy(agent)
                env = envs.load(HostRival, opponent=frozen)
            training.Trainer(
                agent,
                env,
                self.folder,
                log_every=5,
                eval_every=5,
                eval_episodes=1,
                eager=eager,
                progress=False,
                callbacks=[
                    lambda line: frozen.refresh() if line["step"] == 5 else None
                ],
            ).run(steps)
            return frozen, env

        run(10, eager=False)
        length = training.evaluate(*run(15, eager=True), 1).mean_return
        lines = training.read_metrics(self.folder)
        self.assertEqual([x["eval_return"] for x in lines], [0, length, length])
        self.assertGreater(length, 4)

    def test_it_does_not_follow_weights_that_the_agent_has_dropped(self):
        agent = fakes.Scripted(support.VECTOR, support.CHOICE)
        frozen = training.FrozenPolicy(agent)
        agent.updates = tf.Variable(0, dtype=tf.int64)
        with self.assertRaisesRegex(utils.SestetError, "have been rebuilt"):
            frozen.refresh()

    def test_it_is_not_sent_to_another_process(self):
        spaces = fakes.Counter.observation_space, fakes.Counter.action_space
        frozen = training.FrozenPolicy(fakes.Scripted(*spaces))
        with self.assertRaisesRegex(utils.SestetError, "only in the process of its"):
            envs.load(HostRival, subprocess=True, opponent=frozen)
