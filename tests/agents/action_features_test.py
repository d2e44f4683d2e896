"""One network scores each action from its own features."""

import tempfile

import numpy as np
import tensorflow as tf

from sestet import agents, networks, training, utils
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import each, make

COUNT = 5
CHOICE = utils.Spec((), tf.int32, 0, COUNT - 1, categorical=True)
SPEC = {
    "action_features": utils.Spec([COUNT, 2]),
    "action_mask": utils.Spec([COUNT], tf.bool),
    "taste": utils.Spec([1]),
}


def offers(seed, size):
    """Items that are new each time. The best on offer matches the taste most."""
    seeds = utils.split_seed(seed, 3)
    items = utils.random_normal(seeds[0], [size, COUNT, 2])
    taste = tf.sign(utils.random_normal(seeds[1], [size, 1]))
    draws = utils.random_uniform(seeds[2], [size, COUNT])
    mask = draws >= tf.minimum(0.2, tf.reduce_max(draws, 1, keepdims=True))
    best = tf.argmax(tf.where(mask, items[..., 0] * taste, -np.inf), 1)
    return {"action_features": items, "action_mask": mask, "taste": taste}, best


class ActionFeaturesTest(support.AgentsCase):
    @each(x for x in support.WITH_CHOICES if x is not agents.HIDIO)
    def test_neither_order_nor_masked_items_matter(self, agent_class):
        settings = support.known(agent_class, rows_per_step=25)
        agent = make(agent_class, CHOICE, SPEC, **settings)
        observation = tf.nest.map_structure(np.asarray, offers(0, 50)[0])
        mask, order = observation["action_mask"], np.array([3, 0, 4, 1, 2])
        items = np.where(mask[..., None], observation["action_features"], 7)
        other = observation | {
            "action_features": items[:, order],
            "action_mask": mask[:, order],
        }
        state = agent.initial_state(50)
        if agent_class in support.BANDITS:  # Before it learns, all items tie.
            rows = nests.index(observation, None)
            seen = {"observation": rows, "next_observation": rows}
            support.update(agent, support.batch_for(agent, 1, 50, **seen))
        first, second = (agent.act(x, state, 0, True)[0] for x in (observation, other))
        self.assertAllEqual(first, order[second])
        self.assertTrue(mask[np.arange(50), first].all())
        if agent_class is not agents.BC:
            values = (agent.value(x, state) for x in (observation, other))
            self.assertAllClose(*values, atol=1e-4)

    def test_a_recurrent_agent_exports_as_it_acts(self):
        agent = make(agents.DQN, CHOICE, SPEC, recurrent=networks.GTrXL(8, steps=2))
        observation, state = offers(0, 50)[0], agent.initial_state(50)
        training.export(agent, path := self.enterContext(tempfile.TemporaryDirectory()))
        policy = tf.saved_model.load(path)
        self.assertAllClose(
            policy.step(observation, state),
            agent.serve(observation, state, 0),
        )

    def test_a_key_of_that_name_that_does_not_fit_is_an_ordinary_one(self):
        spec = {"action_features": utils.Spec([4, 2])}
        with self.assertWarnsRegex(UserWarning, "treated as an ordinary key"):
            self.assertEqual(make(agents.DQN, CHOICE, spec).trunk.size, 8)
