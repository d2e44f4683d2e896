import numpy as np
import tensorflow as tf

from sestet import agents, envs
from tests.agents import support
from tests.agents.support import batch_for, make, update


class IMPALATest(support.AgentsCase):
    def test_the_collecting_weights_lag_by_one_to_publish_period_updates(self):
        agent = make(agents.IMPALA, support.CHOICE, publish_period=3, learning_rate=0.1)
        batch = batch_for(agent)

        def logits(greedy):
            extras = agent.act(batch.observation[0], {}, 0, greedy)[1]
            return extras["parameters"]["logits"].numpy()

        learners, lags = [logits(greedy=True)], []
        for _ in range(5):
            update(agent, batch)
            learners.insert(0, logits(greedy=True))
            collecting = logits(greedy=False)
            lags.append([np.array_equal(collecting, x) for x in learners].index(True))
        self.assertEqual(lags, [1, 2, 3, 1, 2])

    def test_the_served_policy_is_the_learners(self):
        agent = make(agents.IMPALA, support.CHOICE)
        (bias,) = [v for v in agent.trainable_variables if v.shape == [3]]
        bias.assign([0.0, 50.0, 0.0])
        observation = tf.zeros([50, 2])
        self.assertEqual(set(agent.act(observation, {}, 0)[0].numpy()), {0, 1, 2})
        for greedy in (True, False):
            self.assertEqual(
                set(agent.serve(observation, {}, 0, greedy)[0].numpy()), {1}
            )

    def test_a_subclass_has_its_own_update_called_on_the_host(self):
        class Marked(agents.IMPALA):
            def update(self, *arguments):
                metrics = super().update(*arguments).metrics
                return agents.UpdateResult(metrics | {"mark": tf.constant(7.0)})

        with envs.load("CartPole-v1", backend="gym") as env:
            agent = Marked(env.observation_spec, env.action_spec)
            self.assertEqual(support.train(agent, env, 32)[-1]["mark"], 7)
