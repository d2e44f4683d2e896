import numpy as np
import tensorflow as tf

from sestet import testing, utils
from sestet.testing import probes
from tests.agents.support import TestCase


def play(name, choices, levels=(0.0, 0.0)):
    """With cue 0 and with cue 1: the rewards and the cues seen, [T, 2], to the end."""
    env = testing.Probes(2, "mixed", [name])
    state, task = env.reset(0)[0], probes.both_cues(name)
    state = state._replace(task={key: task[key] for key in state.task})
    action = {"choice": np.int32(choices), "level": np.float32(levels)[:, None]}
    rewards, cues = [], []
    while True:
        cues.append(env.observe(state.task)["cue"][:, 0])
        state, step = env.step(state, action, 0)
        rewards.append(step.reward)
        if np.all(step.terminated | step.truncated):
            return np.array(rewards), np.array(cues), step


class ProbesTest(TestCase):
    def test_rewards(self):
        right, wrong = ([1, 2], [-0.5, 0.5]), ([2, 0], [0.5, 0.25])
        for name, action, expected in (
            ("constant_reward", wrong, [[1, 1]]),
            ("reward_by_observation", wrong, [[-1, 1]]),
            ("discounting", wrong, [[0, 0], [0, 0], [4, 4]]),
            ("best_action", right, [[2, 2]]),
            ("best_action", wrong, [[0, 0.75]]),
            ("mixed_actions", right, [[1, 1]]),
            ("mixed_actions", wrong, [[0, 0]]),
            ("masks", right, [[2, 2]]),
            ("masks", wrong, [[0, 1]]),
            ("recall", right, [[0, 0], [0, 0], [2, 2]]),
            ("delayed_reward", right, [[0, 0], [2, 2]]),
            ("delayed_reward", wrong, [[0.5, 0.3125], [0, 0.75]]),
        ):
            rewards, _, last = play(name, *action)
            self.assertAllClose(rewards, np.array(expected), msg=name)
            self.assertAllEqual(last.terminated, [True, True], name)

    def test_the_time_limit_probe_is_only_ever_truncated(self):
        env = testing.Probes(4000, names=["time_limit"])
        state, observation = env.reset(0)
        _, step = env.step(state, tf.zeros([4000], tf.int32), 1)
        self.assertAllEqual(step.reward, observation["cue"][:, 0] > 0)
        self.assertFalse(np.any(step.terminated))
        self.assertNear(np.mean(step.truncated), 0.2, 0.02)

    def test_the_cue_to_recall_shows_only_at_first(self):
        self.assertAllEqual(play("recall", [0, 0])[1], [[-1, 1], [0, 0], [0, 0]])

    def test_a_delayed_reward_shows_what_was_earned(self):
        cues = play("delayed_reward", [1, 0], [-0.5, 0.25])[1]
        self.assertAllEqual(cues, [[-1, 1], [1, 0.375]])

    def test_no_two_probes_are_ever_in_the_same_observed_state(self):
        env = testing.Probes(2000, "mixed", probes.NAMES)
        (state, observation), seen = env.reset(0), set()
        action = {"choice": tf.zeros([2000], tf.int32), "level": tf.ones([2000, 1])}
        for seed in range(3):
            labels = observation["probe"], observation["step"], state.task["probe"]
            seen |= set(map(tuple, np.transpose(labels)))
            state, step = env.step(state, action, seed)
            observation = step.observation
        self.assertLen({row[:2] for row in seen}, len(seen))

    def test_the_default_probes_specs_and_state_are_those_of_the_first_release(self):
        env = testing.Probes(2000, "mixed")
        state, observation = env.reset(0)
        self.assertEqual(env.names, probes.NAMES[:8])
        self.assertAllEqual(np.unique(observation["probe"]), range(8))
        self.assertCountEqual(state.task, ["probe", "cue", "step"])
        for names in (None, ["delayed_reward"]):
            spec = testing.Probes(names=names).observation_spec
            self.assertCountEqual(spec, ["probe", "cue", "step", "action_mask"])
            self.assertEqual((spec["probe"].maximum, spec["step"].maximum), (7, 3))

    def test_the_mask_forbids_the_choice_that_would_pay_most(self):
        env = testing.Probes(2)
        mask = env.observe(probes.both_cues("masks"))["action_mask"]
        self.assertAllEqual(mask, [[True, False, True], [True, True, False]])

    def test_episodes_draw_evenly_from_the_named_probes_and_both_cues(self):
        env = testing.Probes(4000, names=["recall", "masks"])
        observation = env.reset(0)[1]
        cases = 2 * observation["probe"] + tf.cast(
            observation["cue"][:, 0] > 0, "int32"
        )
        counts = np.unique(cases, return_counts=True)[1]
        self.assertAllClose(counts / 4000, [0.25] * 4, atol=0.03)

    def test_bad_arguments(self):
        for arguments, message in (
            ({"actions": "both"}, "actions must be one of"),
            ({"names": ["recal"]}, "Did you mean 'recall'"),
            ({"names": "recall"}, "must be a list"),
            ({"names": ["masks"], "actions": "continuous"}, "for continuous actions"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                testing.Probes(**arguments)
