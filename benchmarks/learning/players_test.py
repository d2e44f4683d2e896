"""Whole runs with players: learned values, a limit on the cost, and resuming."""

import importlib

import numpy as np
import tensorflow as tf

from benchmarks import particles, players
from sestet import agents, envs, training, utils
from tests.envs import player_probes as probes
from tests.training import mixers_test

QUIET = {"progress": False, "eval_every": 0, "self_play": False}


class Tempted(envs.MultiPlayerEnvironment):
    """For four steps, each player earns its action, which also costs that much."""

    players = ("a", "b")
    observation_spec = state_spec = utils.Spec([1])
    action_spec = utils.Spec([1], tf.float32, 0, 1)
    max_episode_steps = 4

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def observe(self, state):
        return dict.fromkeys(self.players, state)

    def transition(self, state, action, seed):
        amounts = tf.concat([action["a"], action["b"]], 1)
        return state, amounts, tf.zeros([self.num_envs], tf.bool), {"cost": amounts}


class PlayersTest(tf.test.TestCase):
    def test_dqn_with_qmix_solves_the_two_step_game(self):
        agent, env = mixers_test.two_step_game("DQN", "qmix")
        mixers_test.train(agent, env, 16_000)
        self.assertEqual(mixers_test.greedy_return(agent, env), 8)

    def test_values_are_discounted_once_for_each_turn(self):
        env = envs.load(probes.GraphLate, 16)
        agent = mixers_test.make("PQN", env, discount=0.5, normalize_rewards=True)
        training.Trainer(agent, env, **QUIET).run(100_000)
        values = agent.value([[0, 0], [0, 1], [0, 3], [1, 2], [1, 4]], {})
        self.assertAllClose(values, [2_550, 5_100, 10_000, 1_000, 0], atol=150)

    def test_a_cost_limit_bounds_each_players_mean_cost(self):
        env = envs.load(Tempted, 32)
        both = env.observation_spec, env.action_spec
        agent = agents.PPO(*both, cost_limit=1.0, rollout_length=16, epochs=2)
        line = training.Trainer(agent, env, log_every=20_000, **QUIET).run(100_000)
        self.assertBetween(line["episode_cost"], 0.7, 1.2)

    def test_each_team_keeps_to_the_limit(self):
        env = envs.load(Tempted, 32, teams={"first": "a", "second": "b"})
        settings = {"cost_limit": 1.0, "rollout_length": 16, "epochs": 2}
        teams = training.Teams.of(env, agents.PPO, **settings)
        line = training.Trainer(teams, env, log_every=20_000, **QUIET).run(160_000)
        for team in teams.members:  # A player's return is its cost.
            self.assertBetween(line[f"episode_return/{team}"], 0.7, 1.2)

    def test_the_copies_of_mpe2s_tasks_step_as_it_does(self):
        for task, copy in players.COPIES.items():
            game = importlib.import_module(f"mpe2.{task}").parallel_env()
            env, random = getattr(particles, copy)(1), np.random.default_rng(0)
            game.reset(seed=0)
            world, state = game.unwrapped.world, env.initial(tf.constant([0, 0]))
            movers = [x for x in world.agents if x.movable]
            for name, things in ("place", movers), ("landmarks", world.landmarks):
                places = np.float32([x.state.p_pos for x in things])
                state[name] = tf.reshape(places, state[name].shape)
            if "goal" in state:
                goal = world.landmarks.index(world.agents[0].goal_b)
                state["goal"] = tf.one_hot([goal], 3)
            while game.agents:
                action = {
                    x: random.integers(game.action_space(x).n) for x in env.players
                }
                rewards = game.step(action)[1]
                batch = {name: tf.constant([x]) for name, x in action.items()}
                state, paid, _ = env.transition(state, batch, None)
                self.assertAllClose(paid[0], list(rewards.values()), atol=1e-3)
                self.assertAllClose(env.global_state(state)[0], game.state(), atol=1e-3)

    def test_a_recurrent_run_resumes_with_its_open_turns(self):
        def run(folder, *stops):
            for steps in stops:
                env = envs.load(probes.GraphLate, 2)
                both = env.observation_spec, env.action_spec
                agent = agents.A2C(*both, rollout_length=3, recurrent=True)
                training.Trainer(agent, env, folder, xla=False, **QUIET).run(steps)
            return np.concatenate([np.ravel(x) for x in agent.trainable_variables])

        self.assertAllEqual(run(self.get_temp_dir(), 18, 48), run(None, 48))
