"""Time limits, and which batches hold the same episodes."""

import functools

import gymnasium
import tensorflow as tf
from gymnasium import vector, wrappers

from sestet import envs
from tests.envs import fakes


class TimeLimitTest(tf.test.TestCase):
    def test_every_backend_knows_its_limit(self):
        limited = functools.partial(gymnasium.make, "CartPole-v1", 7)
        for source, options, expected in [
            ("CartPole-v1", {}, 500),
            ("CartPole-v1", {"backend": "gym"}, 500),
            ("CartPole-v1", {"backend": "envpool"}, 500),
            ("CartPole-v1", {"max_episode_steps": -1}, None),
            ("CartPole-v1", {"max_episode_steps": -1, "backend": "graph"}, None),
            (fakes.Counter, {"max_episode_steps": -1}, None),
            (lambda: envs.load("CartPole-v1"), {"max_episode_steps": 4}, 4),
            ("Taxi", {"subprocess": True, "max_episode_steps": 40_000}, 40_000),
            ("ALE/Pong-v5", {}, 27_000),
            (fakes.Counter, {}, None),
            (wrappers.TimeLimit(limited(), 9), {}, 7),
            (vector.VectorWrapper(vector.SyncVectorEnv([limited])), {}, 7),
            (vector.AsyncVectorEnv([limited]), {}, 7),
            (vector.AsyncVectorEnv([fakes.Counter]), {}, None),
        ]:
            with envs.load(source, **options) as env:
                self.assertEqual(env.max_episode_steps, expected, (source, options))


class SharingTest(tf.test.TestCase):
    def test_batches_around_one_object_share_episodes(self):
        one = fakes.Counter()
        env = envs.load(one)
        for source in (
            env,
            one,
            lambda: wrappers.TimeLimit(one, 2),
            vector.VectorWrapper(vector.SyncVectorEnv([fakes.Counter, lambda: one])),
        ):
            self.assertTrue(env.shares_episodes_with(envs.load(source)))
            self.assertTrue(envs.load(source).shares_episodes_with(env))

    def test_others_do_not(self):
        env, graph = envs.load(fakes.Counter), envs.load("CartPole-v1")
        self.assertFalse(env.shares_episodes_with(env.clone(1)))
        self.assertFalse(env.shares_episodes_with(graph))
        self.assertFalse(graph.shares_episodes_with(graph))
