"""Wrappers, chosen entries, and spaces with no fixed shape."""

import functools
import json
import warnings

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces, vector

from sestet import envs, utils
from sestet.envs.tasks import classic_control
from tests.envs import fakes

MINIGRID = "minigrid:MiniGrid-Empty-5x5-v0"
COUNTER = "tests.envs.fakes:Counter"


def reloaded(env, **more):
    return envs.load(env.name, **json.loads(json.dumps(env.options)), **more)


class WrapperTest(tf.test.TestCase):
    def test_from_gin_into_clones_reloads_and_processes(self):
        self.addCleanup(gin.clear_config)
        gin.external_configurable(fakes.Scaled, module="observations_test")
        gin.parse_config(
            """
            Scaled.factor = 5.0
            envs.load.wrappers = [@Scaled, "ClipReward(max_reward=4.0)"]
            """
        )
        env = envs.load(COUNTER)
        self.assertIs(envs.load(env), env)
        gin.clear_config()
        self.assertTrue(env.loadable)
        for made in (env, env.clone(1), reloaded(env), reloaded(env, subprocess=True)):
            with made:
                self.assertAllEqual(fakes.rollout(made, 2)[0], [[4], [4]])

    def test_tuples_in_settings_survive_json(self):
        wrapper = functools.partial(gymnasium.wrappers.ReshapeObservation, shape=(2, 2))
        env = reloaded(envs.load("CartPole-v1", wrappers=[wrapper]))
        self.assertEqual((env.backend, env.observation_spec.shape), ("gym", (2, 2)))

    def test_a_lambda_applies_but_is_not_loadable(self):
        env = envs.load(COUNTER, wrappers=[lambda env: fakes.Scaled(env, 3.0)])
        self.assertFalse(env.loadable)
        self.assertAllEqual(fakes.rollout(env.clone(1), 1)[0], [[3]])

    def test_an_environments_own_parameter_of_that_name_is_its_own(self):
        env = envs.load(lambda wrappers: fakes.Counter(wrappers), wrappers=7)
        self.assertEqual(env.envs[0].length, 7)


class Both(classic_control.CartPole):
    observation_spec = {"x": utils.Spec([]), "rest": utils.Spec([3])}  # noqa: RUF012

    def observe(self, state):
        return {"x": state[:, 0], "rest": state[:, 1:]}


class KeysTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(False, True)
    def test_minigrid_says_once_what_is_left_out(self, subprocess):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with envs.load(MINIGRID, subprocess=subprocess) as first:
                env = first.clone(1)
        said = [str(x.message) for x in caught if "will not see" in str(x.message)]
        self.assertLen(said, 1)
        self.assertIn("observation/mission", said[0])
        expected = gymnasium.make(MINIGRID).reset()[0]
        del expected["mission"]
        with env:
            self.assertAllClose({k: x[0] for k, x in env.reset(0)[1].items()}, expected)

    def test_chosen_keys(self):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            env = reloaded(envs.load(MINIGRID, observation_keys=["image"]))
        self.assertEqual(list(env.reset(0)[1]), ["image"])
        with self.assertRaisesRegex(utils.SestetError, "MissionSpace.*no fixed shape"):
            envs.load(MINIGRID, observation_keys=["mission"])

    def test_chosen_keys_in_the_graph(self):
        env = envs.load(Both, observation_keys=["x"]).clone(3)
        self.assertEqual(env.backend, "graph")
        self.assertAllClose(env.reset(0)[1], {"x": Both(3).reset(0)[1]["x"]})

    def test_integer_keys_become_strings_for_the_agent_only(self):
        space = spaces.Dict({2: spaces.Discrete(3), 10: spaces.Discrete(9)})
        env = envs.load(fakes.Echo(space))
        env.reset(0)
        action = {"2": [1], "10": [7]}
        self.assertAllClose(env.step((), action, 0)[1].next_observation, action)


class PaddingTest(tf.test.TestCase, parameterized.TestCase):
    ITEM = spaces.Dict(kind=spaces.Discrete(3, start=-1), size=spaces.Box(2, 9, ()))

    @parameterized.product(stack=[False, True], mode=[None, *vector.AutoresetMode])
    def test_sequence_and_text(self, stack, mode):
        space = spaces.Tuple(
            [spaces.Sequence(self.ITEM, stack=stack), spaces.Text(4, charset="cab")]
        )
        none, two = (), ({"kind": 1, "size": 5.0}, {"kind": 0, "size": 3.0})
        if stack:
            none = {"kind": np.zeros(0, int), "size": np.zeros(0)}
            two = {"kind": np.array([1, 0]), "size": np.array([5.0, 3.0])}
        source = make = lambda: fakes.Showing(space, [(none, "b"), (two, "cab")])
        if mode:
            ready = vector.SyncVectorEnv([make], autoreset_mode=mode)
            source = vector.VectorWrapper(ready)
        env = envs.load(source, max_sequence_length=3)
        self.assertEqual(env.observation_spec, utils.spec_from_space(space, 3))
        env.reset(0)
        result = env.step((), [0], 0)[1]
        self.assertAllClose(
            result.next_observation,
            (
                {
                    "items": {"kind": [[1, 0, -1]], "size": [[5, 3, 2]]},
                    "item_mask": [[1, 1, 0]],
                },
                {"items": [[2, 0, 1, 0]], "item_mask": [[1, 1, 1, 0]]},
            ),
        )
        self.assertAllEqual(result.observation[0]["item_mask"], [[0, 0, 0]])

    def test_specs(self):
        self.assertEqual(
            utils.spec_from_space(spaces.Text(5, charset="xyz")),
            {
                "items": utils.Spec([5], tf.int32, 0, 2, True),
                "item_mask": utils.Spec([5], tf.bool),
            },
        )
        words = utils.spec_from_space(spaces.Sequence(spaces.Text(5)))
        self.assertEqual(words["items"]["item_mask"].shape, (64, 5))

    @parameterized.parameters(
        (spaces.Sequence(spaces.Discrete(2)), (0,) * 65, "64 items, got 65.*max_seq"),
        (spaces.Sequence(spaces.Discrete(2)), 3, "expected a sequence"),
        (spaces.Text(2), "abc", "at most 2 items, got 3"),
        (spaces.Text(5), "a b", "' ' is not in the charset"),
        (spaces.Text(10**9), "", "65,536 items"),
        (spaces.Graph(spaces.Discrete(2), None), None, "Sequence of node features"),
        (spaces.OneOf([spaces.Discrete(2)]), None, "says which alternative"),
    )
    def test_refusals(self, space, value, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            envs.load(fakes.Showing(space, [value])).reset(0)

    def test_refused_as_an_action(self):
        space = spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))
        with self.assertRaisesRegex(utils.SestetError, "cannot be an action"):
            envs.load(fakes.Echo(space))
