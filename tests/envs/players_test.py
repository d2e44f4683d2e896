"""Environments with several players: their joint steps, teams and checks."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import envs, utils
from sestet.envs.roster import blanks
from tests.agents import support
from tests.envs import player_probes as probes
from tests.training import fakes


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


EXAMPLES = "pettingzoo:test.example_envs.generated_agents"


def first_allowed(joint):
    """A joint action for padded players; 0 for one whose mask is empty."""
    return {k: np.argmax(x["action_mask"]) for k, x in joint["players"].items()}


class JointStepTest(support.TestCase):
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
        acted = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 0]])
        self.assertAllEqual(joint["reward"], acted * [1, 2, 3, 4])
        self.assertAllEqual(joint["signals"]["cost"], acted * [0, 1, 2, 3])
        self.assertAllEqual(joint["players"][env.roster.players[1]][0], [1, 1])
        self.assertAllEqual(joint["players"][env.roster.players[2]][1:, 1], [2, 3, 4])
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
        self.assertAllEqual(joint["reward"][:, 0], [0, 0, 100, 0, 10_000])
        self.assertAllEqual(joint["reward"][:, 1], [1, 10, 0, 1_000, 0])
        seen = joint["players"]["b"]
        seen = seen["observation"] if make is probes.Late else seen
        self.assertAllEqual(seen[[1, 3]], [[1, 2], [1, 4]])
        self.assertAllEqual(joint["terminated"][-1], [1, 1])
        self.assertAllEqual(steps.terminated, [0, 0, 0, 0, 1])

    def test_a_player_who_has_terminated_stays_out(self):
        class AllListed(probes.GraphLeaver):
            def acting(self, time):
                return tf.ones([self.num_envs, 4], tf.bool)

        joint = play(envs.load(AllListed), 3).next_observation
        self.assertAllEqual(joint["acting"], [[1, 0, 1, 1]] * 3)

    def test_a_mask_in_info_joins_the_observation(self):
        env = envs.load(probes.Late())
        self.assertCountEqual(env.observation_spec, ["observation", "action_mask"])
        seen = play(env, 1).observation["players"]["a"]
        self.assertAllEqual(seen["action_mask"], [[0, 1]])

    def test_empty_info_keys_ignore_the_mask_and_are_recorded(self):
        env = envs.load(probes.Late, info_keys=[])
        self.assertEqual(env.options, {"info_keys": []})
        self.assertAllEqual(play(env, 1).observation["players"]["a"], [[0, 1]])
        self.assertEqual(env.clone(1).observation_spec, env.observation_spec)
        padded = envs.load(probes.Late, info_keys=[], pad_to=(2, 3))
        seen = play(padded, 1).observation["players"]["a"]
        self.assertAllEqual(seen["action_mask"], [[1, 1, 0]])

    def test_parameters_are_reached_through_pettingzoos_parallel_wrapper(self):
        env = envs.load("pettingzoo:mpe2.simple_spread_v4", max_cycles=9)
        self.assertAllEqual(env.get("max_cycles"), [9])
        env.set("max_cycles", 2)
        self.assertAllEqual(play(env, 2).truncated, [False, True])

    def test_a_time_limit_truncates_those_who_wait_too(self):
        joint = play(envs.load(probes.Late, max_episode_steps=1), 1).next_observation
        self.assertAllEqual(joint["truncated"], [[1, 1]])
        self.assertAllEqual(joint["players"]["b"]["observation"], [[1, 1]])
        with self.assertRaisesRegex(utils.SestetError, "observe_as"):
            envs.load(probes.GraphLate, max_episode_steps=1).reset(0)

    def test_a_reward_may_come_in_another_players_last_turn(self):
        class Bequest(probes.Late):
            def _was_dead_step(self, action):
                super()._was_dead_step(action)
                self.rewards = dict.fromkeys(self.agents, 7)
                self._accumulate_rewards()

        joint = play(envs.load(Bequest), 5, lambda step: step % 2).next_observation
        self.assertAllEqual(joint["reward"][-1], [10_000, 7])

    def test_last_observations_may_share_an_array(self):
        class Thrifty(probes.Late):
            array = np.zeros(2, np.float32)

            def observe(self, agent):
                self.array[:] = super().observe(agent)
                return self.array

        seen = play(envs.load(Thrifty, max_episode_steps=1), 1).next_observation
        self.assertAllEqual(seen["players"]["a"]["observation"], [[0, 1]])

    def test_a_cost_that_is_no_number_is_an_error_only_if_it_is_read(self):
        class Itemised(probes.Leaver):
            def step(self, actions):
                *rest, infos = super().step(actions)
                return *rest, infos | {("p", 1): {"cost": {"fuel": 1}}}

        self.assertAllClose(play(envs.load(Itemised), 4).reward.sum(), 4)
        with self.assertRaisesRegex(utils.SestetError, "signal 'cost'"):
            play(envs.load(Itemised, signals=["cost"]), 1)

    def test_subprocesses_give_the_same_steps(self):
        name, steps = "pettingzoo:mpe2.simple_spread_v4", []
        for processes in (0, 1):
            with envs.load(name, 2, subprocess=processes) as env:
                steps.append(play(env, 3).next_observation)
        self.assertAllClose(*steps)


class TeamsTest(support.TestCase):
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
        ("mpe2.simple_tag_v4", {"teams": {"x": ["agent_9"]}}, "not a player"),
        ("mpe2.simple_tag_v4", {"teams": {"x": "agent_0", "y": "agent*"}}, "two teams"),
        ("mpe2.simple_tag_v4", {"teams": {"../x": "agent_0"}}, "letters"),
        ("mpe2.simple_nothing_v0", {}, "cannot import"),
        ("test.example_envs.generated_agents_env_v0", {}, "max_players.*pad_to"),
        ("mpe2.simple_tag_v4", {"pad_to": 16}, "a pair"),
        ("mpe2.simple_tag_v4", {"pad_to": (15, 5)}, "16 numbers.*more than pad_to"),
        ("mpe2.simple_v3", {"pad_to": (9, 9), "continuous_actions": True}, "Discrete"),
    )
    def test_mistakes_are_named(self, name, options, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            envs.load(f"pettingzoo:{name}", **options)

    def test_one_player_takes_no_teams(self):
        with self.assertRaisesRegex(utils.SestetError, "has one player"):
            envs.load("CartPole-v1", player_id=True)
        with self.assertRaisesRegex(utils.SestetError, "pad_to cannot apply"):
            envs.load(probes.TwoStep, pad_to=(1, 2))


class ChangingSpacesTest(support.TestCase):
    @parameterized.parameters(
        "parallel_v0",
        "parallel_cust_agentid_v0",
        "env_v0",
        "env_cust_agentid_v0",
        "env_action_mask_info_v0",
        "env_action_mask_obs_v0",
    )
    def test_the_examples_of_pettingzoo_play_as_they_are(self, name):
        name, options = f"{EXAMPLES}_{name}", {"max_players": 24}
        with self.assertRaisesRegex(utils.SestetError, "fixed shapes.*pad_to"):
            envs.load(name, **options).reset(1)
        limit = 30 if "parallel" in name else 300
        env = envs.load(name, pad_to=(49, 9), max_episode_steps=limit, **options)
        game = env.envs[0]
        for seed in (1, 2):
            joint, done, ended, paid = game.reset(seed=seed)[0], [], 0, 0.0
            while not any(done):
                joint, reward, *done, _ = game.step(first_allowed(joint))
                ended += np.sum(joint["terminated"] | joint["truncated"])
                paid += reward
            self.assertEqual(ended, joint["played"].sum())
            self.assertAllClose(paid, joint["returns"].sum() / ended)
            # Five begin. An empty mask leaves only moves that end the game.
            self.assertGreater(ended, 4 if "obs" in name else 5)

    def test_padded_players_share_a_policy_and_keep_their_own_actions(self):
        name = "pettingzoo:mpe2.simple_speaker_listener_v4"
        env = envs.load(name, pad_to=(12, 6))
        self.assertLen(env.roster.teams, 1)
        self.assertEqual(env.options, {"pad_to": [12, 6]})
        own, padded = (x.reset(0)[1]["players"] for x in (envs.load(name), env))
        for player, count in ("speaker_0", 3), ("listener_0", 5):
            expected = np.pad(own[player][0], (0, 12 - own[player].shape[1]))
            self.assertAllEqual(padded[player]["observation"][0], expected)
            self.assertAllEqual(padded[player]["action_mask"][0], np.arange(6) < count)

    def test_a_mask_is_padded_too(self):
        seen = play(envs.load(probes.Late, pad_to=(2, 3)), 1).observation["players"]
        self.assertAllEqual(seen["a"]["action_mask"], [[0, 1, 0]])


class CheckTest(support.TestCase):
    @parameterized.parameters(
        "pettingzoo:mpe2.simple_speaker_listener_v4",
        "pettingzoo:classic.tictactoe_v3",
        (probes.Late,),
        (probes.TwoStep,),
    )
    def test_sound_environments_have_no_faults(self, name):
        self.assertEqual(envs.check(name, episodes=1), [])

    def test_the_command_takes_the_options_of_load(self):
        words = "check-env", f"{EXAMPLES}_env_v0"
        self.assertIn("has no possible_agents", fakes.sestet(*words).out)
        options = fakes.params("envs.load.max_players=24", "envs.load.pad_to=(9, 9)")
        self.assertIn("more than pad_to=(9, 9)", fakes.sestet(*words, *options).out)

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

        class Shrinks(probes.Leaver):
            def reset(self, seed=None, options=None):
                self.count = getattr(self, "count", 99) - 1
                return super().reset()

            def action_space(self, agent):
                return spaces.Discrete(self.count)

        class Owes(probes.Late):
            def _accumulate_rewards(self):
                pass

        for make, message in (
            (Shrinks, "have changed"),
            (Owes, "last() gives 'b' the reward 0, but its `rewards`"),
            (Vanishes, "neither terminated nor truncated"),
            (Outside, "observation: expected a member"),
            (Stuck, "remove a player from `agents`"),
            (Unseeded, "two different episodes"),
        ):
            (fault,) = envs.check(make, episodes=1)
            self.assertIn(message, fault)
