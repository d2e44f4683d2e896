"""Environments with several players: their joint steps, teams and checks."""

import importlib

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import envs, utils
from sestet.envs.roster import blanks
from tests.envs import player_probes as probes


def play(env, steps, action=lambda step: 0):
    """The first environment's joint steps, stacked."""
    (state, _), results = env.reset(0), []
    for step in range(steps):
        actions = tf.nest.map_structure(
            lambda x, step=step: x + action(step),
            blanks(env.step_specs[1], env.num_envs),
        )
        state, result = env.step(state, actions, step)
        results.append(result)
    return tf.nest.map_structure(lambda *x: np.stack(x)[:, 0], *results)


def with_one_kind(module, attribute):
    """One of PettingZoo's examples, whose random spaces are made all the same."""
    base = getattr(
        importlib.import_module(f"pettingzoo.test.example_envs.{module}"), attribute
    )

    class Fixed(base):
        def add_type(self):
            generator, self.np_random = self.np_random, np.random.default_rng(0)
            kind = super().add_type()
            self.np_random = generator
            return kind

    return lambda: Fixed(max_cycles=12)


class JointStepTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(probes.Leaver, probes.GraphLeaver)
    def test_players_leave_and_join(self, make):
        env = envs.load(make, 2, signals=["cost"])
        self.assertEqual(env.observation_spec, utils.Spec([2], tf.float32, 0, 99))
        steps = play(env, 4)
        joint = steps.next_observation
        self.assertAllEqual(
            joint["acting"], [[1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0]]
        )
        self.assertAllEqual(np.argwhere(joint["terminated"]), [[0, 1], [3, 2]])
        self.assertAllEqual(np.argwhere(joint["truncated"]), [[3, 0]])
        self.assertAllEqual(steps.truncated, [0, 0, 0, 1])
        self.assertAllEqual(joint["returns"][-1], [4, 2, 6, 0])
        # Means are over the three who played, and the state is from before the reset.
        self.assertAllClose(steps.reward.sum(), 4)
        self.assertAllClose(steps.signals["cost"].sum(), 5 / 3)
        self.assertAllEqual(joint["state"][:, 0], [1, 2, 3, 4])
        self.assertAllEqual(steps.observation["state"][:, 0], [1, 2, 3, 0])
        self.assertAllEqual(joint["players"][env.roster.players[0]][-1], [0, 4])
        self.assertAllEqual(joint["players"][env.roster.players[3]], np.zeros([4, 2]))

    @parameterized.parameters(probes.Late, probes.GraphLate)
    def test_turns_need_not_alternate(self, make):
        steps = play(envs.load(make, 2), 5, lambda step: step % 2)
        joint = steps.next_observation
        self.assertAllEqual(joint["acting"], [[1, 0], [0, 1], [1, 0], [0, 1], [0, 0]])
        self.assertAllEqual(joint["returns"][-1], [10100, 1011])
        self.assertAllEqual(joint["terminated"][-1], [1, 1])
        self.assertAllEqual(steps.terminated, [0, 0, 0, 0, 1])

    def test_a_mask_in_info_joins_the_observation(self):
        env = envs.load(probes.Late())
        self.assertCountEqual(env.observation_spec, ["observation", "action_mask"])
        seen = play(env, 1).observation["players"]["a"]
        self.assertAllEqual(seen["action_mask"], [[0, 1]])

    def test_a_time_limit_truncates_those_who_wait_too(self):
        joint = play(envs.load(probes.Late, max_episode_steps=1), 1).next_observation
        self.assertAllEqual(joint["truncated"], [[1, 1]])
        self.assertAllEqual(joint["players"]["b"]["observation"], [[1, 1]])
        with self.assertRaisesRegex(utils.SestetError, "observe_as"):
            envs.load(probes.GraphLate, max_episode_steps=1).reset(0)

    def test_subprocesses_give_the_same_steps(self):
        name, steps = "pettingzoo:mpe2.simple_spread_v4", []
        for processes in (0, 1):
            with envs.load(name, 2, subprocess=processes) as env:
                steps.append(play(env, 3).next_observation)
        self.assertAllClose(*steps)


class TeamsTest(tf.test.TestCase, parameterized.TestCase):
    def test_equal_spaces_share_a_team(self):
        env = envs.load("pettingzoo:mpe2.simple_tag_v4")
        sizes = {team: len(x) for team, x in env.roster.teams.items()}
        self.assertEqual(sizes, {"adversary": 3, "agent": 1})
        self.assertEqual(env.observation_spec["agent"].shape, (14,))

    def test_named_teams_ids_and_the_state_are_recorded_options(self):
        options = {"teams": {"odd": "p_[13]"}, "player_id": True, "hide_state": True}
        env = envs.load(probes.GraphLeaver, 2, **options)
        self.assertEqual(env.options, options)
        self.assertEqual(env.roster.teams, {"odd": ("p_1", "p_3"), "p": ("p_0", "p_2")})
        joint = env.clone(1).reset(0)[1]
        self.assertNotIn("state", joint)
        self.assertAllEqual(env.roster.view("odd", joint)["player_id"], [[0, 1]])

    @parameterized.parameters(
        ("mpe2.simple_tag_v4", {"teams": {"all": "*"}}, "different spaces"),
        ("mpe2.simple_tag_v4", {"teams": {"x": ["agent_9"]}}, "no player"),
        ("mpe2.simple_tag_v4", {"teams": {"x": "agent_0", "y": "agent*"}}, "two teams"),
        ("mpe2.simple_tag_v4", {"teams": {"../x": "agent_0"}}, "letters"),
        ("mpe2.simple_nothing_v0", {}, "cannot import"),
        ("test.example_envs.generated_agents_parallel_v0", {}, "max_players"),
    )
    def test_mistakes_are_named(self, name, options, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            envs.load(f"pettingzoo:{name}", **options)

    def test_one_player_takes_no_teams(self):
        with self.assertRaisesRegex(utils.SestetError, "has one player"):
            envs.load("CartPole-v1", player_id=True)


class CheckTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        "pettingzoo:mpe2.simple_speaker_listener_v4",
        "pettingzoo:classic.tictactoe_v3",
        (probes.Late,),
        (probes.TwoStep,),
    )
    def test_sound_environments_have_no_faults(self, name):
        self.assertEqual(envs.check(name, episodes=1), [])

    @parameterized.parameters(
        ("generated_agents_parallel_v0", "parallel_env"),
        ("generated_agents_parallel_cust_agentid_v0", "parallel_env"),
        ("generated_agents_env_v0", "raw_env"),
        ("generated_agents_env_cust_agentid_v0", "raw_env"),
        ("generated_agents_env_action_mask_info_v0", "raw_env"),
        ("generated_agents_env_action_mask_obs_v0", "raw_env"),
    )
    def test_the_examples_of_pettingzoo_play_to_their_end(self, module, attribute):
        make = with_one_kind(module, attribute)
        limit = 30 if attribute == "parallel_env" else None  # These never end.
        env = envs.load(make, max_players=24, max_episode_steps=limit)
        game, ended, paid = env.envs[0], 0, 0.0
        joint = game.reset(seed=1)[0]
        for _ in range(400):
            joint, reward, *done, _ = game.step(dict.fromkeys(game.seat_names, 0))
            ended += np.sum(joint["terminated"] | joint["truncated"])
            paid += reward
            if any(done):
                break
        self.assertTrue(any(done))
        self.assertGreater(ended, 5)  # Five begin, and every one that joined has ended.
        self.assertEqual(ended, joint["played"].sum())
        self.assertAllClose(paid, joint["returns"].sum() / ended)

    def test_faults_are_found(self):
        class Vanishes(probes.Leaver):
            def step(self, actions):
                seen, rewards, _, cut, infos = super().step(actions)
                return seen, rewards, {}, cut, infos

        class Outside(probes.Leaver):
            def observation_space(self, agent):
                return spaces.Box(0, 2, (2,))

        class Stuck(probes.Late):
            def _was_dead_step(self, action):
                pass

        class Unseeded(probes.Leaver):
            def state(self):
                return np.random.default_rng().random(1, np.float32)

        for make, message in (
            (Vanishes, "neither terminated nor truncated"),
            (Outside, "observation: expected a member"),
            (Stuck, "remove a player from `agents`"),
            (Unseeded, "two different episodes"),
        ):
            (fault,) = envs.check(make, episodes=1)
            self.assertIn(message, fault)
