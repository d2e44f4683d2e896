"""What HIDIO gives its three learners, on one written-out trajectory."""

from unittest import mock

import numpy as np
import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized

from sestet import agents, utils
from tests.agents import support

tfd = tfp.distributions

# Skills last 3 steps. The rows that count are those from 0 to 7.
# Columns: observation, action, next observation, reward, ends, skill, step.
EARLIER = [(900, 0.9, 901, 900, False, 3, 0), (901, 0.9, 902, 900, True, 3, 1)]
ROWS = [
    (1, 0.1, 2, 1, False, 0, 0),
    (2, 0.2, 4, 2, False, 0, 1),
    (4, 0.4, 7, 4, False, 0, 2),
    (7, 0.8, 11, 8, False, 1, 0),
    (11, -0.5, 16, 16, True, 1, 1),
    (-1, 0.3, -3, 1000, False, 2, 0),
    (-3, -0.1, -6, 2000, False, 2, 1),
    (-6, 0.6, -10, 4000, False, 2, 2),
]
LATER = [(800, 0.9, 800, 800, False, 3, step % 3) for step in range(15)]
SKILLS = np.array([row[5] for row in ROWS])
STEPS = np.array([row[6] for row in ROWS])

# fmt: off
INPUTS = {
    "state": [[2], [4], [7], [11], [16], [-3], [-6], [-10]],
    "state_difference": [[1], [2], [3], [4], [5], [-2], [-3], [-4]],
    "state_action": [
        [2, 0.1], [4, 0.2], [7, 0.4],
        [11, 0.8], [16, -0.5],
        [-3, 0.3], [-6, -0.1], [-10, 0.6],
    ],
    "action": [
        [1, 0.1], [1, 0.2], [1, 0.4],
        [7, 0.8], [7, -0.5],
        [-1, 0.3], [-1, -0.1], [-1, 0.6],
    ],
    "action_difference": [
        [1, 0.1], [1, 0.1], [1, 0.2],
        [7, 0.4], [7, -1.3],
        [-1, 0.3], [-1, -0.4], [-1, 0.7],
    ],
    "state_concatenation": [
        [2, 0, 0], [2, 4, 0], [2, 4, 7],
        [11, 0, 0], [11, 16, 0],
        [-3, 0, 0], [-3, -6, 0], [-3, -6, -10],
    ],
    "action_concatenation": [
        [1, 0.1, 0, 0], [1, 0.1, 0.2, 0], [1, 0.1, 0.2, 0.4],
        [7, 0.8, 0, 0], [7, 0.8, -0.5, 0],
        [-1, 0.3, 0, 0], [-1, 0.3, -0.1, 0], [-1, 0.3, -0.1, 0.6],
    ],
}
# fmt: on


class Constant(snt.Module):
    """Gives `wrap(values)` for every input, and keeps the last inputs."""

    def __init__(self, values=(0.0, 0.0, 0.0, 0.0), wrap=tf.identity):
        super().__init__()
        self.values, self._wrap = tf.Variable(values), wrap

    def __call__(self, inputs):
        self.inputs = inputs
        return self._wrap(tf.zeros_like(inputs[:, :1]) + self.values)


class Weighted(snt.Module):
    """A skill encoder: the skill's index, and the steps left."""

    def __init__(self):
        super().__init__()
        self.weights = tf.Variable([[0.0, 1, 2, 3, 0, 0, 0], [0, 0, 0, 0, 0, 1, 2]])

    def __call__(self, inputs):
        return tf.matmul(inputs, self.weights, transpose_b=True)


def make_agent(**settings):
    defaults = {
        "hidden_sizes": (),
        "discount": 0.5,
        "normalize_observations": False,
        "discrete_skills": True,
    }
    return agents.HIDIO(
        utils.Spec([]), utils.Spec([], "float32", -1, 1), **defaults | settings
    )


def windows(agent, firsts, truncate=False):
    """One window from each of the rows `firsts`."""
    rows = np.arange(agent.data_request.window_length)[:, None] + firsts + len(EARLIER)
    table = np.array(EARLIER + ROWS + LATER, np.float32)[rows]
    observation, action, after, reward, ends, skill, step = np.moveaxis(table, -1, 0)
    if agent.discrete_skills:
        skill = skill.astype(np.int32)
    else:
        skill = np.stack([skill / 4, -skill / 4], -1)
    ends, extras = ends > 0, {"skill": skill, "step": step.astype(np.int32)}
    return utils.Transition(
        observation,
        action,
        reward,
        ends & (not truncate),
        ends & truncate,
        after,
        extras,
    )


def update(agent, firsts=None, truncate=False, state=None, weights=None):
    """The arguments that the scheduler's and the worker's `update` get.

    By default, the worker learns from each of `ROWS`, the third of its window.
    """
    firsts = np.arange(8) - 2 if firsts is None else np.array(firsts)
    result = agents.UpdateResult({"loss": 0.0}, tf.zeros(len(firsts)))
    state = state or agent.initial_state(len(firsts))
    with mock.patch.object(agents.SAC, "update", return_value=result) as inner:
        agent.update(windows(agent, firsts, truncate), state, 0, weights)
    worker, scheduler = (call.args for call in inner.call_args_list)
    return scheduler, worker


def intrinsic_rewards(**settings):
    return update(make_agent(**settings))[1][0].reward[2]


class DiscriminatorTest(support.TestCase):
    @parameterized.parameters(*INPUTS)
    def test_input(self, skill_type):
        agent = make_agent(skill_type=skill_type, discriminator=Constant())
        for truncate in (False, True):
            update(agent, truncate=truncate)
            self.assertAllClose(agent.discriminator.inputs, INPUTS[skill_type])

    def test_skills_of_one_step_see_the_action_before(self):
        agent = make_agent(
            skill_type="action_difference", skill_length=1, discriminator=Constant()
        )
        batch = windows(agent, np.array([2, 4]))
        batch.extras["step"][:] = 0
        agent.update(batch, agent.initial_state(2), 0)
        self.assertAllClose(agent.discriminator.inputs, [[7, 0.4], [-1, 0.3]])

    def test_a_vector_is_scored_by_squared_error(self):
        got = intrinsic_rewards(discriminator=Constant([1.0, 0.5, 0.0, 0.0]))
        self.assertAllClose(got, -np.array([0.25, 1.25, 2.25])[SKILLS] / 4)
        got = intrinsic_rewards(
            discriminator=Constant([0.0, 1.0]), discrete_skills=False, skill_size=2
        )
        self.assertAllClose(got, -np.array([1, 1.625, 2.5])[SKILLS] / 2)

    @parameterized.parameters(tfd.Categorical, tfd.OneHotCategorical)
    def test_a_categorical_is_scored_by_log_probability(self, kind):
        logs = np.log(np.float32([0.5, 0.25, 0.125, 0.125]))
        got = intrinsic_rewards(discriminator=Constant(logs, kind))
        self.assertAllClose(got, logs[SKILLS] / 4)

    def test_a_normal_is_scored_by_log_probability(self):
        normal = Constant([0.0, 1.0], lambda x: tfd.Independent(tfd.Normal(x, 1), 1))
        got = intrinsic_rewards(
            discriminator=normal, discrete_skills=False, skill_size=2
        )
        losses = np.array([1, 1.625, 2.5]) / 2 + np.log(2 * np.pi)
        self.assertAllClose(got, -losses[SKILLS] / 2)

    def test_the_reward_follows_the_current_discriminator(self):
        agent = make_agent(discriminator=Constant(), optimizer=snt.optimizers.SGD(0.5))
        self.assertAllClose(update(agent)[1][0].reward[2], [-0.25] * 8)
        # One such step reaches the mean of the targets.
        errors = np.array([3, 2, 3, 0]) / 8 - np.eye(4)[SKILLS]
        self.assertAllClose(update(agent)[1][0].reward[2], -np.sum(errors**2, 1) / 4)

    def test_skill_encoder(self):
        agent = make_agent(
            skill_type="state",
            discriminator=Constant([0.0, 0.0]),
            skill_encoder=Weighted(),
        )
        left, reward = 2 - STEPS, update(agent)[1][0].reward[2]
        self.assertAllClose(
            agent.discriminator.inputs, np.hstack([INPUTS["state"], np.eye(3)[left]])
        )
        self.assertAllClose(reward, -(SKILLS**2 + left**2) / 4)
        self.assertAllEqual(agent.skill_encoder.weights, Weighted().weights)

    def test_the_default_skill_encoder_is_random_and_fixed(self):
        def rewards(seed):
            agent = make_agent(
                discriminator=Constant(), skill_encoder=True, learning_rate=0, seed=seed
            )
            return update(agent)[1][0].reward[2].numpy()

        first = rewards(0)
        self.assertLen(set(first), 8)
        self.assertAllEqual(first, rewards(0))
        self.assertNotAllClose(first, rewards(1))

    def test_an_output_that_does_not_fit_is_refused(self):
        for network in (Constant([0.0]), Constant(wrap=lambda x: tfd.Normal(x, 1))):
            with self.assertRaisesRegex(utils.SestetError, r"a tensor \[N, 4\]"):
                make_agent(discriminator=network)


class SchedulerTest(support.TestCase):
    @parameterized.parameters(False, True)
    def test_whole_and_cut_short_skills(self, truncate):
        (skills, _, _, weights, discounts), _ = update(
            make_agent(), [0, 1, 2, 5], truncate
        )
        self.assertAllEqual(skills.observation["observation"], [[1, 7, 7, -1]])
        self.assertAllEqual(skills.action, [[0, 1, 1, 2]])
        self.assertAllEqual(skills.reward, [[3, 16, 16, 3000]])
        self.assertAllEqual(discounts, [[0.125, 0.25, 0.25, 0.125]])
        self.assertAllEqual(skills.next_observation["observation"], [[7, 16, 16, -10]])
        self.assertAllEqual(skills.done, [[False, True, True, False]])
        cut = 0.25 * truncate
        self.assertAllEqual(
            skills.bootstrap_discount(discounts), [[0.125, cut, cut, 0.125]]
        )
        self.assertAllEqual(weights, [1, 1, 1, 1])

    def test_every_skill_counts_alike(self):
        firsts = np.repeat(np.arange(-2, 6), 500)
        (skills, _, _, weights, _), _ = update(
            make_agent(), firsts, weights=[0.002] * 4000
        )
        self.assertAllClose(
            np.bincount(skills.action[0], weights)[:3], [3] * 3, atol=0.15
        )

    def test_successive_skills_for_n_step_targets(self):
        agent = make_agent(scheduler_settings={"n_step": 3})
        (skills, *_, discounts), _ = update(agent, [0])
        self.assertAllEqual(skills.reward[:, 0], [3, 16, 3000])
        self.assertAllEqual(discounts[:, 0], [0.125, 0.25, 0.125])

    def test_memory_does_not_cross_an_episode_end(self):
        agent = make_agent(recurrent=snt.GRU(2))
        state = tf.nest.map_structure(tf.ones_like, agent.initial_state(2))
        (_, memory, *_), _ = update(agent, [1, 4], state=state)
        self.assertAllEqual(memory["core"][0], [[1, 1], [0, 0]])


class WorkerTest(support.TestCase):
    def test_the_return_ends_with_the_skill(self):
        _, (batch, *_, discounts) = update(make_agent())
        self.assertAllEqual(batch.observation["skill"][2], SKILLS)
        self.assertAllEqual(batch.observation["step"][2], STEPS)
        self.assertAllEqual(
            batch.bootstrap_discount(discounts)[2], [0.5, 0.5, 0, 0.5, 0, 0.5, 0.5, 0]
        )

    def test_bootstrapping_across_skills(self):
        agent = make_agent(bootstrap_across_skills=True, worker_settings={"n_step": 3})
        _, (batch, *_, discounts) = update(agent, truncate=True)
        self.assertAllEqual(batch.bootstrap_discount(discounts)[2], [0.5] * 8)
        after = batch.next_observation
        self.assertAllEqual(after["skill"][2], [0, 0, 1, 1, 1, 2, 2, 3])
        self.assertAllEqual(after["step"][2], [1, 2, 0, 1, 2, 1, 2, 0])
        self.assertEqual(after["skill"][-1, 0], 1)  # The last row ends skill 0.


class SharedTest(support.TestCase):
    def test_the_reducer_and_the_step_count_reach_all_three(self):
        class Silencing(utils.Reducer):
            workers = 2

            def mean(self, values):
                return tf.nest.map_structure(tf.zeros_like, values)

        agent = make_agent(
            learning_rate=agents.LinearSchedule(1.0, 0.0, 100),
            replay=agents.ReplaySettings(steps_per_update=5),
        )
        agent.reducer = Silencing()
        before = [variable.numpy() for variable in agent.trainable_variables]
        for rate in (1.0, 0.9):
            result = agent.update(
                windows(agent, np.arange(4)), agent.initial_state(4), 0
            )
            for part in ("scheduler", "worker", "discriminator"):
                self.assertAllClose(result.metrics[f"{part}_learning_rate"], rate)
        self.assertEqual(agent.steps, 20)
        self.assertEqual(result.priorities.shape, [4])
        for old, new in zip(before, agent.trainable_variables, strict=True):
            self.assertAllEqual(old, new)

    def test_short_windows_are_refused(self):
        agent = make_agent()
        batch = tf.nest.map_structure(lambda x: x[:4], windows(agent, np.arange(2)))
        with self.assertRaisesRegex(utils.SestetError, "at least 5 time steps"):
            agent.update(batch, agent.initial_state(2), 0)
