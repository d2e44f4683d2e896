"""With `normalize_rewards`, rewards are divided by a running scale."""

import numpy as np
from absl.testing import parameterized

from sestet import agents, blocks, training, utils
from tests.agents import support
from tests.agents.support import arrays, batch_for, make
from tests.training import fakes


class RewardScaleTest(support.AgentsCase):
    @parameterized.parameters((True, [True, False]), (False, [True]))
    def test_a_warm_start_may_switch_it_on_or_off(self, before, afters):
        env, folder = fakes.Walk(2), f"{self.get_temp_dir()}/{before}"
        specs = env.action_spec, env.observation_spec
        old = make(
            agents.PQN, *specs, normalize_rewards=before, rollout_length=2, epochs=1
        )
        with fakes.without_policies():
            support.train(old, env, 4, run_dir=folder, eager=True, log_every=4)
        for after in afters:
            new = make(agents.PQN, *specs, normalize_rewards=after, seed=1)
            training.warm_start(new, folder)
            self.assertAllClose(*(arrays(x.trainable_variables) for x in (old, new)))
            scale = old.rewards.undo(1.0) if after else 1.0
            self.assertAllClose(new.rewards.undo(1.0), scale)
        self.assertEqual(old.rewards.undo(1.0) != 1, before)

    def test_an_old_row_takes_the_present_scale(self):
        scale, agent = blocks.RewardScale(), make(agents.DQN)
        old, new = (batch_for(agent, reward=size) for size in (-1, 5))
        rewards = [scale(x, utils.Reducer()).reward[0, 0] for x in (old, new, old)]
        self.assertAllClose(rewards, [-1, 5 / np.sqrt(13), -1 / 3])
        self.assertAllClose(scale.undo(2.0), 6)
