"""Two workers take the step that one takes on their joined batch."""

import concurrent.futures
import threading

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, utils
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import arrays, batch_for, each, make, update


class ThreadReducer(utils.Reducer):
    workers = 2

    def __init__(self, index, board, barrier):
        self.index, self._board, self._barrier = index, board, barrier

    def mean(self, values):
        self._board[self.index] = tf.nest.map_structure(np.asarray, values)
        self._barrier.wait()
        means = tf.nest.map_structure(
            lambda a, b: tf.constant((a + b) / 2), *self._board
        )
        self._barrier.wait()
        return means


def new_agent(agent_class, workers):
    # Plain descent shows the gradient's size, which Adam's first step would hide.
    settings = {"optimizer": snt.optimizers.SGD(0.1), "max_gradient_norm": None}
    if agent_class in (agents.DQN, agents.QRDQN):
        settings["replay"] = agents.ReplaySettings(steps_per_update=2 / workers)
        settings["normalize_rewards"] = agent_class is agents.QRDQN
    else:
        settings |= {"epochs": 3, "minibatch_size": None}
    if agent_class is agents.PPO:
        settings |= {"kl_target": 1e-4, "kl_limit": 1e-4}
    return make(agent_class, **settings)


def update_together(team, batch):
    board, barrier = [None, None], threading.Barrier(2, timeout=60)
    for index, agent in enumerate(team):
        agent.reducer = ThreadReducer(index, board, barrier)
    halves = [nests.index(batch, np.s_[:, i : i + 3]) for i in (0, 3)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(update, team, halves))


class WorkersTest(support.AgentsCase):
    def test_a_cost_limit_counts_the_episodes_of_all_workers(self):
        settings = {"optimizer": snt.optimizers.SGD, "cost_limit": 1.0}
        alone, *team = (make(agents.PPO, **settings) for _ in range(3))
        # Only the second worker's episodes are over the limit.
        cost = tf.tile([[0.0, 0.0, 0.0, 2.0, 3.0, 4.0]], [4, 1])
        batch = batch_for(alone, terminated=True)._replace(signals={"cost": cost})
        self.assertGreater(update(alone, batch)["cost_multiplier"], 1)
        update_together(team, batch)
        for agent in team:
            self.assertAllClose(
                arrays(agent.variables), arrays(alone.variables), atol=1e-5
            )

    @each(
        [
            agents.PPO,
            agents.VMPO,
            agents.DQN,
            agents.QRDQN,
            agents.PQN,
            agents.AlphaZero,
        ]
    )
    def test_an_update_equals_that_on_the_joined_batch(self, agent_class):
        alone, team = (
            new_agent(agent_class, 1),
            [new_agent(agent_class, 2) for _ in "ab"],
        )
        batch = batch_for(alone, 3 if alone.data_request.replay else 4)
        # The second worker's rewards are higher, so its own statistics would mislead.
        batch = batch._replace(reward=batch.reward + np.repeat([0, 2], 3))
        before = arrays(alone.trainable_variables)
        expected = update(alone, batch)
        self.assertNotIn(False, support.moved(before, alone.trainable_variables))
        for agent, metrics in zip(team, update_together(team, batch), strict=True):
            self.assertAllClose(
                arrays(agent.variables), arrays(alone.variables), atol=1e-5
            )
            self.assertEqual(
                metrics.get("gradient_steps"), expected.get("gradient_steps")
            )

    def test_both_skip_a_step_that_is_not_finite_on_one(self):
        team = [new_agent(agents.DQN, 2) for _ in "ab"]
        before = arrays(team[0].trainable_variables)
        update_together(team, batch_for(team[0], 3, reward=[0, 0, 0, 0, 0, np.nan]))
        for agent in team:
            self.assertNotIn(True, support.moved(before, agent.trainable_variables))
