"""With `overlap`, a host environment steps while the agent learns."""

import threading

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


class OverlapTest(fakes.QuickCase):
    saves_policies = False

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

    def test_a_compiled_agent_learns_from_the_lagging_weights(self):
        env = envs.load(fakes.Counter, 4)
        settings = {"hidden_sizes": (), "learning_rate": 0.1, "rollout_length": 5}
        agent = agents.A2C(env.observation_spec, env.action_spec, **settings)
        line = support.train(agent, env, 1000, overlap=True, xla=True)[-1]
        self.assertGreater(line["episode_return"], 4.5)

    def test_a_replay_buffer_gets_every_rollout_and_a_run_repeats(self):
        replay = agents.ReplaySettings(warmup_steps=8, batch_size=4, steps_per_update=2)
        results = []
        for _ in range(2):
            env = envs.load(fakes.Counter, 2)
            agent = fakes.Summing(env.observation_spec, env.action_spec, replay, 1)
            support.train(agent, env, 40, overlap=True)
            self.assertEqual(int(agent.updates), 17)
            results.append(fakes.values(agent))
        self.assertSameBits(*results)
