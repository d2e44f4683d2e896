"""PQN's Q(lambda) returns."""

import numpy as np
import sonnet as snt

from sestet import agents
from tests.agents import support
from tests.agents.support import Constant, batch_for, make, set_biases, update


class PQNTest(support.AgentsCase):
    def test_all_epochs_learn_toward_returns_that_are_computed_once(self):
        agent = make(
            agents.PQN,
            critic=Constant(),
            optimizer=snt.optimizers.SGD(0.5),
            **{"discount": 0.5, "trace_decay": 0.5, "normalize_rewards": False},
            **{"epochs": 30, "minibatch_size": None},
        )
        set_biases(agent.critics, [4.0, 0.0, 0.0])
        batch = batch_for(
            agent,
            4,
            1,
            action=np.zeros([4, 1], np.int32),
            reward=1,
            truncated=[[0], [1], [0], [0]],
            terminated=[[0], [0], [0], [1]],
        )
        metrics = update(agent, batch)
        # A time limit bootstraps from the best value, 4, and cuts the trace.
        returns = [1 + 0.5 * (2 + 1.5), 1 + 0.5 * 4, 1 + 0.5 * (2 + 0.5), 1]
        self.assertAllClose(agent.value([[0.0, 0.0]], {}), [np.mean(returns)])
        self.assertEqual(metrics["gradient_steps"], 30)

    def test_it_has_layer_norm_and_neither_replay_nor_target(self):
        agent = make(agents.PQN)
        kinds = {type(part).__name__ for part in agent.submodules}
        self.assertContainsSubset({"LayerNorm"}, kinds)
        self.assertNotIn("Target", kinds)
        self.assertIsNone(agent.data_request.replay)
