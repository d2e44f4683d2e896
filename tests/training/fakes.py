"""Small environments, agents and helpers that the tests of runs share."""

import contextlib
import io
import pathlib
import tempfile
import warnings
from typing import NamedTuple
from unittest import mock

import gin
import gymnasium
import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils
from sestet.cli import main
from sestet.training.runs import snapshots
from sestet.utils import seeds
from tests.agents import support
from tests.processes import IS_OLD, PATIENCE, ROOT, Forked, Process  # noqa: F401


class Walk(envs.GraphEnvironment):
    """A noisy walk that pays for going right. It has a mask and ends in both ways."""

    observation_spec = {  # noqa: RUF012
        "action_mask": utils.Spec([3], tf.bool),
        "position": utils.Spec([1]),
    }
    action_spec = utils.Spec([], tf.int64, -1, 1, categorical=True)
    max_episode_steps = 7

    def initial(self, seed):
        return seeds.random_uniform(seed, [self.num_envs, 1], -1.0, 1.0)

    def observe(self, state):
        return {"action_mask": state > [-1.0, -9.0, -9.0], "position": state}

    def transition(self, state, action, seed):
        move = tf.cast(action, tf.float32)
        state += 0.5 * move[:, None] + seeds.random_uniform(
            seed, state.shape, -0.1, 0.1
        )
        return state, move, state[:, 0] > 2.0

    def render(self, state):
        frame = np.zeros([15, 41, 3], np.uint8)
        column = int(10 + 10 * float(state[0, 0]))
        frame[:, max(column, 0) : column + 2] = 255
        return frame


class Counter(gymnasium.Env):
    """Pays the action, 0 or 1, for `length` steps. `hook(self)` runs in each step."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=5, hook=None):
        self.length, self.hook, self.total = length, hook, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([self.np_random.uniform()]), {}

    def step(self, action):
        self.age, self.total = self.age + 1, self.total + 1
        self.observation = np.float32([self.age + self.np_random.uniform()])
        if self.hook:
            self.hook(self)
        return self.observation, float(action), self.age == self.length, False, {}


class Scripted(agents.Agent):
    """Costs next to nothing to trace. After `n` updates, it takes action `plan[n]`."""

    def __init__(self, observation_spec, action_spec, plan=(1,), rollout_length=5):
        super().__init__(observation_spec, action_spec)
        self._plan, self._length = np.int64(plan), rollout_length
        self.updates = tf.Variable(0, dtype=tf.int64)

    @property
    def data_request(self):
        return agents.DataRequest(
            rollout_length=self._length, window_length=self._length
        )

    def act(self, observation, state, seed, greedy=False):
        action = tf.gather(self._plan, tf.minimum(self.updates, len(self._plan) - 1))
        size = tf.shape(tf.nest.flatten(observation)[0])[:1]
        return tf.fill(size, action), (), state

    def update(self, batch, state, seed, weights=None):
        count = tf.cast(self.updates.assign_add(1), tf.float32)
        return agents.UpdateResult({"count": count, "rewards": batch.reward})


@gin.configurable
class Summing(agents.Agent):
    """Quick to trace, yet any change in its data, memory or seeds moves its `total`.

    It takes the actions 0 and 1, by its memory, its count of updates and any seed.
    """

    def __init__(self, observation_spec, action_spec, replay=None, rollout_length=5):
        super().__init__(observation_spec, action_spec)
        self.replay, self.rollout_length = replay, rollout_length
        self.total = tf.Variable(0.0)
        self.updates = tf.Variable(0, dtype=tf.int64)

    @property
    def data_request(self):
        return agents.DataRequest(
            rollout_length=self.rollout_length,
            window_length=1 if self.replay else self.rollout_length,
            replay=self.replay,
        )

    def initial_state(self, batch_size):
        return {"age": tf.zeros([batch_size])}

    def act(self, observation, state, seed, greedy=False):
        age, spec = state["age"], self.action_spec
        number = tf.cast(age, tf.int32) + tf.cast(self.updates, tf.int32)
        number = tf.reshape(number, [-1] + [1] * len(spec.shape))
        shape = [tf.size(age), *spec.shape]
        draws = 0 if greedy else utils.random_integers(seed, shape, 2)
        action = tf.broadcast_to((number + draws) % 2, shape)
        return tf.cast(action, spec.dtype), (), {"age": age + 1}

    def update(self, batch, state, seed, weights=None):
        given = batch, state, seed % 99, () if weights is None else weights
        sums = [tf.reduce_sum(tf.cast(x, tf.float32)) for x in tf.nest.flatten(given)]
        # `tf.add_n` would round otherwise in a process that has oneDNN on.
        added = self.reducer.mean(tf.reduce_sum(tf.stack(sums)))
        total = self.total.assign(0.99 * self.total + added)
        self.updates.assign_add(1)
        priorities = (
            1 + (batch.reward[0] + tf.cast(tf.reduce_sum(seed % 7), tf.float32)) % 3
        )
        return agents.UpdateResult({"total": total}, self.replay and priorities)


class _UnwrittenPolicy:
    variables = ()

    def __init__(self, agent):
        pass

    def save(self, path):
        path.mkdir()


def without_policies():
    """A context in which checkpoints get no SavedModel, the slowest part to write."""
    return mock.patch.object(snapshots, "SavedPolicy", _UnwrittenPolicy)


def trainer(make_agent, env, run_dir=None, **settings):
    """A quiet trainer without XLA or evaluation, unless `settings` say otherwise."""
    agent = make_agent(env.observation_spec, env.action_spec)
    defaults = {"progress": False, "xla": False, "eval_every": 0}
    return training.Trainer(agent, env, run_dir, **defaults | settings)


def checkpoints(run_dir):
    """A run's checkpoint folders, oldest first."""
    return sorted(pathlib.Path(run_dir, "checkpoints").glob("*[0-9]"))


def saved_tensors(folder, parts=("agent", "runner")):
    """Every variable in a checkpoint."""
    tensors = {}
    for part in parts:
        reader = tf.train.load_checkpoint(str(folder / part))
        for name in reader.get_variable_to_shape_map():
            tensors[f"{part}/{name}"] = np.asarray(reader.get_tensor(name))
    return tensors


def values(*holders):
    """The arrays of the holders' variables, by number."""
    variables = [x for holder in holders for x in holder.variables]
    return {str(i): np.asarray(x) for i, x in enumerate(variables)}


def contents(folder):
    """The bytes of every file under a folder."""
    paths = pathlib.Path(folder).rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def untimed(lines):
    return [{k: v for k, v in x.items() if k != "steps_per_second"} for x in lines]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def sestet(*words):
    """Runs the command in this process, and leaves gin as a new process has it."""
    out, err = io.StringIO(), io.StringIO()
    gin.clear_config()
    with contextlib.ExitStack() as stack:
        stack.callback(gin.clear_config)
        stack.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        stack.enter_context(contextlib.redirect_stdout(out))
        stack.enter_context(contextlib.redirect_stderr(err))
        status = main.main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


def params(*bindings):
    return [f"--gin_param={binding}" for binding in bindings]


class TestCase(tf.test.TestCase):
    """Gives each test a `folder`, and each class a `shared` one."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.shared = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory()))

    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        gin.clear_config()
        self.addCleanup(gin.clear_config)

    def assertSameBits(self, expected, got):
        self.assertCountEqual(expected, got)
        self.assertNotEmpty(expected)
        different = [k for k in expected if expected[k].tobytes() != got[k].tobytes()]
        self.assertEmpty(different)

    def assertRefused(self, outcome, pattern, status=1):
        """The command failed with a last line that is short and matches."""
        self.assertEqual(outcome.status, status, outcome)
        message = outcome.err.splitlines()[-1]
        self.assertRegex(message, f"^sestet: .*{pattern}")
        self.assertLess(len(message), 450)
        self.assertEqual(outcome.out, "")


class QuickCase(TestCase, support.TestCase):
    """Also takes parameters, and keeps TensorFlow's kernels from test to test.

    Attributes:
        saves_policies: False in a class whose tests read no SavedModel of their runs.
    """

    saves_policies = True

    def setUp(self):
        super().setUp()
        if not self.saves_policies:
            self.enterContext(without_policies())
