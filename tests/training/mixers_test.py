"""Team values: the mixer itself, and what PQN and DQN learn with it."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, blocks, envs, training, utils
from tests.envs import player_probes as probes

SMALL = {"hidden_sizes": (32,), "epsilon": 1.0, "normalize_rewards": False}


def make(name, env, **settings):
    if name == "PQN":
        usual = {"rollout_length": 4, "minibatch_size": None, "trace_decay": 0.0}
    else:
        replay = agents.ReplaySettings(
            capacity=4096, warmup_steps=0, steps_per_update=16
        )
        usual = {"replay": replay, "n_step": 1, "target_rate": 0.05}
    usual |= SMALL | {"learning_rate": 5e-3}
    return getattr(agents, name)(
        env.observation_spec, env.action_spec, **usual | settings
    )


def train(agent, env, steps):
    options = {
        "xla": False,
        "progress": False,
        "eval_every": 0,
        "log_every": steps // 8,
    }
    return training.Trainer(agent, env, **options).run(steps)


def team_value(agent, observations, present, state):
    """Of one team, whose players take their best actions."""
    features = agent.trunk(tf.constant(observations), {})[0]
    best = tf.reduce_max(agent.critics.values(features), -1)
    team = {"present": tf.constant([present]), "state": tf.constant([state])}
    return float(agent.mixing(best, features, team)[0])


class MixerTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(True, False)
    def test_qmix_rises_with_those_present_and_ignores_the_absent(self, has_state):
        env = envs.load(probes.GraphLeaver, hide_state=not has_state)
        mixer = make("PQN", env, mixer="qmix").mixing
        random = np.random.default_rng(0)
        values, features, state = (
            tf.constant(random.normal(size=x), tf.float32)
            for x in (60, (60, 2), (20, 1))
        )
        present = random.random([20, 3]) < 0.7
        team = {"present": tf.constant(present), "state": state}
        with tf.GradientTape() as tape:
            tape.watch(values)
            mixed = mixer(values, features, team)
        self.assertAllEqual(np.sign(tape.gradient(mixed, values)), present.ravel())
        others = tf.where(present.reshape(-1, 1), features, 100.0)
        self.assertAllClose(mixer(values, others, team), mixed)

    @parameterized.parameters(("PQN", "vdn", 7), ("PQN", "qmix", 8), ("DQN", "qmix", 8))
    def test_the_two_step_game(self, name, mixer, best):
        env = envs.load(probes.TwoStep, 64, player_id=True)
        agent = make(name, env, mixer=mixer, discount=1.0)
        train(agent, env, 64_000 if name == "PQN" else 16_000)
        state, joint = env.reset(0)
        for step in range(2):
            seen = utils.nests.merge_time(env.roster.view("first", joint))
            first, second = tf.unstack(
                tf.reshape(agent.serve(seen, {}, 0)[0], [-1, 2]), axis=1
            )
            state, result = env.step(state, {"first": first, "second": second}, step)
            joint = result.observation
        self.assertAllEqual(result.reward, [best] * 64)

    def test_the_team_goes_on_when_one_player_leaves(self):
        """Its rewards are 3, 1, 4 and 4 over four seats; then player 0 is truncated."""
        env = envs.load(probes.GraphLeaver, 16)
        agent = make("DQN", env, mixer="vdn", discount=0.5, n_step=2)
        train(agent, env, 12_000)
        last = team_value(agent, [[0.0, 4.0]], [True], [4.0])  # Never learned from.
        expected = (3 + 1 / 2 + 4 / 4 + 4 / 8) / 4 + last / 16
        found = team_value(agent, [[0.0, 0.0], [1.0, 0.0]], [True, True], [0.0])
        self.assertAllClose(found, expected, atol=0.05)

    def test_what_a_mixer_cannot_serve_is_refused(self):
        env = envs.load(probes.TwoStep)
        both = env.observation_spec, env.action_spec
        with self.assertRaisesRegex(utils.SestetError, '"vdn" or "qmix"'):
            agents.DQN(*both, mixer="sum")
        with self.assertRaisesRegex(utils.SestetError, "team_loss"):
            agents.QRDQN(*both, mixer="vdn")
        for name, message in ("CartPole-v1", "one player"), (probes.Late, "same time"):
            with self.assertRaisesRegex(utils.SestetError, message):
                env = envs.load(name)
                training.Trainer(make("PQN", env, mixer="vdn"), env)
        env = envs.load(probes.Leaver)
        with self.assertRaisesRegex(utils.SestetError, "joined late"):
            agent = make("PQN", env, mixer="vdn", recurrent=True)
            training.Trainer(agent, env, eager=True, progress=False).run(4)

    def test_the_two_views_of_a_batch_correspond(self):
        numbers = tf.reshape(tf.range(12.0), [2, 2, 3])
        seen = {"players": numbers, "present": numbers > 0}
        flags = tf.zeros([2, 2], tf.bool)
        batch = utils.Transition(seen, numbers, numbers[..., 0], flags, flags, seen)
        players = blocks.TeamBatch.of(batch, {}).players
        self.assertAllEqual(players.reward, players.observation // 3 * 3)
