"""One network scores each action from its own features."""

import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, training, utils
from tests.agents import support, tasks
from tests.agents.support import each, make

COUNT = 5
CHOICE = utils.Spec((), tf.int32, 0, COUNT - 1, categorical=True)
SPEC = {
    "action_features": utils.Spec([COUNT, 2]),
    "action_mask": utils.Spec([COUNT], tf.bool),
    "taste": utils.Spec([1]),
}
REPLAY = agents.ReplaySettings(warmup_steps=256, steps_per_update=16, capacity=9000)


def offers(seed, size):
    """Items that are new each time. The best on offer matches the taste most."""
    seeds = utils.split_seed(seed, 3)
    items = utils.random_normal(seeds[0], [size, COUNT, 2])
    taste = tf.sign(utils.random_normal(seeds[1], [size, 1]))
    draws = utils.random_uniform(seeds[2], [size, COUNT])
    mask = draws >= tf.minimum(0.2, tf.reduce_max(draws, 1, keepdims=True))
    best = tf.argmax(tf.where(mask, items[..., 0] * taste, -np.inf), 1)
    return {"action_features": items, "action_mask": mask, "taste": taste}, best


class ActionFeaturesTest(support.TestCase):
    @parameterized.named_parameters(
        ("PPO", agents.PPO, {"rollout_length": 2, "epochs": 4}),
        ("DQN", agents.DQN, {"replay": REPLAY, "n_step": 1}),
        ("SAC", agents.SAC, {"replay": REPLAY}),
    )
    def test_it_picks_among_items_that_it_never_saw(self, agent_class, settings):
        env = tasks.Quiz(SPEC, offers, CHOICE)
        agent = tasks.trained(
            agent_class, env, 8192, hidden_sizes=(32,), learning_rate=0.01, **settings
        )
        self.assertGreater(env.accuracy(agent), 0.85)  # Chance is about 0.27.

    @each([c for c in support.ALL if c is not agents.SARSA])
    def test_neither_order_nor_masked_items_matter(self, agent_class):
        agent = make(agent_class, CHOICE, SPEC)
        observation = tf.nest.map_structure(np.asarray, offers(0, 50)[0])
        mask, order = observation["action_mask"], np.array([3, 0, 4, 1, 2])
        items = np.where(mask[..., None], observation["action_features"], 7)
        other = observation | {
            "action_features": items[:, order],
            "action_mask": mask[:, order],
        }
        first, second = (agent.act(x, {}, 0, True)[0] for x in (observation, other))
        self.assertAllEqual(first, order[second])
        self.assertTrue(mask[np.arange(50), first].all())
        self.assertAllClose(
            agent.value(observation, {}), agent.value(other, {}), atol=1e-4
        )

    def test_a_recurrent_agent_exports_as_it_acts(self):
        agent = make(agents.DQN, CHOICE, SPEC, recurrent=True)
        observation, state = offers(0, 50)[0], agent.initial_state(50)
        training.export(agent, path := self.enterContext(tempfile.TemporaryDirectory()))
        policy = tf.saved_model.load(path)
        self.assertAllClose(
            policy.step(observation, state),
            agent.serve(observation, state, 0),
        )

    def test_a_key_of_that_name_that_does_not_fit_is_an_ordinary_one(self):
        spec = {"action_features": utils.Spec([4, 2])}
        with self.assertWarnsRegex(UserWarning, "read as any other key"):
            self.assertEqual(make(agents.DQN, CHOICE, spec).trunk.size, 8)
