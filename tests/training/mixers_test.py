"""Team values: the mixer itself, and what PQN and DQN learn with it."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, blocks, envs, training, utils
from sestet.training.collecting.collection import Behaviour, Collector
from sestet.training.collecting.lineup import joint_behaviour
from sestet.training.compiling.compilation import Mode
from sestet.training.players.streams import TeamRollout
from tests.agents import support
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


def train(agent, env, steps, **options):
    options |= {"xla": False, "progress": False, "self_play": False, "eval_every": 0}
    return training.Trainer(agent, env, log_every=steps, **options).run(steps)


def team_rollout(agent, env, length):
    """The transitions of whole teams in one eager rollout."""
    (team,) = env.roster.teams
    acting = Behaviour(agent.initial_state, agent.reset_state, agent.act)
    behaviour = joint_behaviour(env.roster, {team: acting})
    collector = Collector(behaviour, env, length, Mode.EAGER)
    collector.start(0)
    rollout = TeamRollout(env.roster, team, collector.next_batch(), {team: {}})
    return rollout.together(()).steps


def two_step_game(name, mixer, count=64):
    """An agent that explores uniformly, and its environment."""
    env = envs.load(probes.TwoStep, count, player_id=True)
    return make(name, env, mixer=mixer, discount=1.0), env


def greedy_return(agent, env):
    state, joint = env.reset(0)
    for step in range(2):
        seen = utils.nests.merge_time(env.roster.view("first", joint))
        actions = tf.unstack(tf.reshape(agent.serve(seen, {}, 0)[0], [-1, 2]), axis=1)
        action = dict(zip(env.players, actions, strict=True))
        state, result = env.step(state, action, step)
        joint = result.observation
    return float(np.mean(result.reward))


class MixerTest(support.TestCase):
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

    def test_qmix_finds_the_best_of_the_two_step_game(self):
        agent, env = two_step_game("PQN", "qmix")
        train(agent, env, 64_000)
        self.assertEqual(greedy_return(agent, env), 8)

    def test_vdn_settles_for_less_in_the_two_step_game(self):
        agent, env = two_step_game("PQN", "vdn", 256)
        batch = team_rollout(agent, env, 2)
        update = tf.function(lambda: agent.team_update(batch, {}, 0), autograph=False)
        for _ in range(150):
            update()
        self.assertEqual(greedy_return(agent, env), 7)
        # The best sum for [[0, 1], [1, 8]] is [[-1.5, 2.5], [2.5, 6.5]].
        seen = {"observation": [1, 1, 2, 2], "player_id": [0, 1, 0, 1]}
        values = np.max(agent.action_values(seen, {}), 1).reshape(2, 2).sum(1)
        self.assertAllClose(values, [7, 6.5], atol=0.4)

    def test_the_team_goes_on_when_one_player_leaves(self):
        env = envs.load(probes.Leaver)
        dqn = make("DQN", env, mixer="vdn", discount=0.5, n_step=2, sequence_length=3)
        batch = team_rollout(dqn, env, 4)
        rewards = np.array([3, 1, 4, 4]) / 4
        self.assertAllEqual(batch.reward[:, 0], rewards)
        self.assertAllEqual(batch.truncated[:, 0], [0, 0, 0, 1])
        self.assertFalse(np.any(batch.terminated))

        def values(agent):
            """The team's at each time: of the actions taken, and of the best."""
            taken, best = np.zeros([2, 5])
            for time, players in enumerate([[0, 1], [0], [0, 2], [0, 2], [0]]):
                q = np.array(agent.action_values([[x, time] for x in players], {}))
                actions = np.array(batch.action)[time % 4, 0, players]
                taken[time], best[time] = actions.choose(q.T).sum(), q.max(1).sum()
            return taken[:4], best

        taken, best = values(dqn)
        errors = rewards[:3] + rewards[1:] / 2 + best[2:] / 4 - taken[:3]
        result = dqn.team_update(batch, {}, 0, tf.ones([1]))
        self.assertAllClose(result.priorities, [np.abs(errors).mean()], atol=1e-5)
        pqn = make("PQN", env, mixer="vdn", discount=0.5, epochs=1)
        taken, best = values(pqn)
        loss = np.mean(np.square(rewards + best[1:] / 2 - taken)) / 2
        metrics = pqn.team_update(batch, {}, 0).metrics
        self.assertAllClose(metrics["critic_loss"], loss, atol=1e-5)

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
                train(make("PQN", env, mixer="vdn"), env, 4)
        env = envs.load(probes.TwoStep)
        with self.assertRaisesRegex(utils.SestetError, "opponents in its only team"):
            training.Trainer(make("PQN", env, mixer="vdn"), env, self_play=True)
        env = envs.load(probes.Leaver)
        with self.assertRaisesRegex(utils.SestetError, "joined late"):
            agent = make("PQN", env, mixer="vdn", recurrent=True)
            train(agent, env, 4, eager=True)

    def test_the_two_views_of_a_batch_correspond(self):
        numbers = tf.reshape(tf.range(12.0), [2, 2, 3])
        seen = {"players": numbers, "present": numbers > 0}
        flags = tf.zeros([2, 2], tf.bool)
        batch = utils.Transition(seen, numbers, numbers[..., 0], flags, flags, seen)
        players = blocks.TeamBatch.of(batch, {}).players
        self.assertAllEqual(players.reward, players.observation // 3 * 3)
