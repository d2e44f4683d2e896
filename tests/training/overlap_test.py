"""With `overlap`, a host environment steps while the agent learns."""

import threading

import numpy as np
import tensorflow as tf

from sestet import agents, envs
from tests.agents import support
from tests.training import fakes


def actions_by_rollout(overlap, run_dir=None, steps=25):
    """The agent's plan is to take action 1 after its second update alone."""
    lines = []
    fakes.trainer(
        lambda *specs: fakes.Scripted(*specs, plan=(0, 0, 1, 0)),
        envs.load(fakes.Counter),
        run_dir,
        overlap=overlap,
        log_every=5,
        callbacks=[lines.append],
    ).run(steps)
    return [line["episode_return"] / 5 for line in lines]


class OverlapTest(fakes.TestCase, support.TestCase):
    def test_it_acts_with_the_weights_from_before_the_update_that_runs(self):
        self.assertEqual(actions_by_rollout(False), [0, 0, 1, 0, 0])
        self.assertEqual(actions_by_rollout(True), [0, 0, 0, 1, 0])

    def test_a_resumed_run_acts_with_the_restored_weights(self):
        actions_by_rollout(True, self.folder, 10)
        self.assertEqual(actions_by_rollout(True, self.folder, 15), [1])

    def test_the_second_rollout_ends_while_the_first_update_runs(self):
        collected, seen = threading.Event(), []

        class Waiting(fakes.Scripted):
            def update(self, *arguments, **keywords):
                tf.numpy_function(lambda: seen.append(collected.wait(60)), [], [])
                return super().update(*arguments, **keywords)

        def hook(env):
            if env.total == 15:
                collected.set()

        trainer = fakes.trainer(
            Waiting, envs.load(lambda: fakes.Counter(hook=hook)), overlap=True
        )
        collected.set()
        trainer.run(5)  # The first call compiles, and is waited for.
        collected.clear()
        trainer.log_every = 100
        trainer.run(15)
        self.assertEqual(seen, [True] * 3)

    def test_a_compiled_agent_learns_from_the_lagging_weights_and_repeats(self):
        results = []
        for _ in range(2):
            env = envs.load(fakes.Counter, 4)
            agent = agents.A2C(
                env.observation_spec,
                env.action_spec,
                hidden_sizes=(4,),
                learning_rate=0.05,
                rollout_length=5,
            )
            line = support.train(agent, env, 1000, overlap=True, xla=True)[-1]
            self.assertGreater(line["episode_return"], 4.5)
            results.append(np.concatenate([np.ravel(x) for x in agent.variables]))
        self.assertAllEqual(*results)

    def test_a_replay_buffer_gets_every_rollout(self):
        env = envs.load(fakes.Counter, 2)
        replay = agents.ReplaySettings(warmup_steps=8, batch_size=4, steps_per_update=2)
        agent = support.make(
            agents.DQN, env.action_spec, env.observation_spec, replay=replay
        )
        support.train(agent, env, 40, overlap=True)
        self.assertEqual(int(agent.data_request.optimizers[0].count), 17)
