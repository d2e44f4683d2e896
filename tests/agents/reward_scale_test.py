"""With `normalize_rewards`, a replay agent learns alike whatever the rewards' units."""

import numpy as np
import tensorflow as tf

from sestet import agents, blocks, envs, training, utils
from tests.agents import support
from tests.agents.support import arrays, batch_for, each, make, update

REPLAYING = [
    x for x in support.ALL if support.known(x, replay=0) and x is not agents.BC
]


class RewardScaleTest(support.TestCase):
    @each(REPLAYING)
    def test_weights_are_the_same_and_values_are_in_the_rewards_units(self, cls):
        small, large = (make(cls, normalize_rewards=True) for _ in "ab")
        batch = batch_for(small, support.rows_for(small))
        update(small, batch)
        update(large, batch._replace(reward=1024 * batch.reward))
        self.assertAllClose(*(arrays(x.trainable_variables) for x in (small, large)))
        values = [x.value(tf.ones([1, 2]), x.initial_state(1)) for x in (small, large)]
        self.assertNotEqual(values[0], 0)
        self.assertAllClose(1024 * values[0], values[1])

    def test_a_warm_start_may_switch_it_on_or_off(self):
        env = envs.load("CartPole-v1")
        for before, after in ((True, True), (True, False), (False, True)):
            old, new = (
                make(agents.PQN, env.action_spec, env.observation_spec, **settings)
                for settings in (
                    {"normalize_rewards": before},
                    {"normalize_rewards": after, "seed": 1},
                )
            )
            folder = f"{self.get_temp_dir()}/{before}{after}"
            support.train(old, env, 32, run_dir=folder, eager=True)
            training.warm_start(new, folder)
            self.assertAllClose(*(arrays(x.trainable_variables) for x in (old, new)))
            scale = old.rewards.undo(1.0) if after else 1.0
            self.assertAllClose(new.rewards.undo(1.0), scale)

    def test_an_old_row_takes_the_present_scale(self):
        scale, agent = blocks.RewardScale(), make(agents.DQN)
        old, new = (batch_for(agent, reward=size) for size in (-1, 5))
        rewards = [scale(x, utils.Reducer()).reward[0, 0] for x in (old, new, old)]
        self.assertAllClose(rewards, [-1, 5 / np.sqrt(13), -1 / 3])
        self.assertAllClose(scale.undo(2.0), 6)
