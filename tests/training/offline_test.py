import numpy as np
import tensorflow as tf
from gymnasium import spaces

from sestet import agents, training, utils

OBSERVATION, ACTION = spaces.Discrete(3), spaces.Discrete(2)


def logged(count=600, **changes):
    """Unordered steps of a chain 0, 1, 2. Action 1 in the last state pays 1."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(0, 3, count), rng.integers(0, 2, count)
    rows = utils.Transition(
        state, action, 1.0 * (state == 2) * action, state == 2, np.zeros(count, bool),
        np.minimum(state + 1, 2),
    )  # fmt: skip
    return tf.data.Dataset.from_tensor_slices(rows._replace(**changes))


def make_agent(**settings):
    return agents.DQN(OBSERVATION, ACTION, hidden_sizes=(16,), discount=0.5, **settings)


class OfflineTest(tf.test.TestCase):
    def test_values_are_learned_with_no_environment(self):
        agent = make_agent(n_step=1, learning_rate=3e-3, target_rate=0.05)
        training.train_from_dataset(agent, logged(), updates=1500)
        self.assertAllClose(agent.value([0, 1, 2], {}), [0.25, 0.5, 1.0], atol=0.03)

    def test_returns_do_not_run_across_unrelated_rows(self):
        # Only state 1 and state 2 occur, and neither leads to the row after it.
        state = np.tile([1, 2], 100)
        rows = logged(
            200,
            observation=state,
            next_observation=state,
            reward=10.0 * (state == 2),
            terminated=state == 2,
        )
        agent = make_agent(n_step=3, learning_rate=1e-2, target_rate=0.05)
        training.train_from_dataset(agent, rows, updates=1500)
        self.assertAllClose(agent.value([1, 2], {}), [0.0, 10.0], atol=0.2)

    def test_bad_data_is_named(self):
        agent = make_agent()
        for dataset, message in (
            (logged(2), "a window needs 3"),
            (logged(reward=np.full(600, np.nan)), "reward is NaN"),
            (logged(action=np.full(600, 2)), "action is outside"),
            (logged(action=np.zeros((600, 1), int)), "dataset/action: expected shape"),
            (tf.data.Dataset.range(5), "must yield utils.Transition"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                training.train_from_dataset(agent, dataset, updates=1)

    def test_an_on_policy_agent_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "SAC or DQN"):
            training.train_from_dataset(agents.A2C(OBSERVATION, ACTION), logged(), 1)

    def test_it_stops_when_no_gradient_is_finite(self):
        dataset = logged(reward=np.full(600, 1e38, np.float32))
        agent = agents.SAC(OBSERVATION, ACTION, hidden_sizes=(4,))
        with self.assertRaisesRegex(utils.SestetError, "60 gradients were not finite"):
            training.train_from_dataset(agent, dataset, 60)

    def test_a_prior_on_the_previous_action_needs_a_burn_in(self):
        agent = agents.SAC(OBSERVATION, ACTION, prior=agents.RepeatActionPrior())
        with self.assertRaisesRegex(utils.SestetError, "burn_in=1"):
            training.train_from_dataset(agent, logged(), 1)
