"""Small agents and hand-made batches."""

import inspect
import random

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, training, utils
from sestet.utils import nests

# Every public algorithm. A new one joins the tests that use this by being exported.
ALL = tuple(
    x
    for x in (getattr(agents, name) for name in agents.__all__)
    if inspect.isclass(x) and issubclass(x, agents.Agent) and not inspect.isabstract(x)
)
ON_POLICY = (agents.PPO, agents.A2C, agents.IMPALA, agents.VMPO)
Q_LEARNERS = (agents.DQN, agents.C51)
Q_ACTOR_CRITICS = (agents.SAC, agents.SARSA, agents.MPO)
OFF_POLICY = Q_LEARNERS + Q_ACTOR_CRITICS
LATER = (agents.TD3, agents.TQC, agents.CrossQ, agents.QRDQN, agents.PQN)
FROM_LOGS = (agents.BC, agents.IQL, agents.CQL)
LINEAR_BANDITS = (agents.LinUCB, agents.LinearThompson)
BANDITS = (*LINEAR_BANDITS, agents.NeuralLinear)
DISCRETE_ONLY = (*Q_LEARNERS, agents.QRDQN, agents.PQN, agents.AlphaZero, *BANDITS)
CONTINUOUS_ONLY = (agents.SARSA, agents.TD3)
WITH_CHOICES = tuple(x for x in ALL if x not in CONTINUOUS_ONLY)

VECTOR = utils.Spec((2,))
CHOICE = utils.Spec((), tf.int32, 0, 2, categorical=True)
LEVELS = utils.Spec((2,), tf.float32, -1, 1)
MIXED = {"choice": CHOICE, "levels": LEVELS}


class AgentsCase(tf.test.TestCase, parameterized.TestCase):
    """For tests in which agents build all networks, and so seed all weights.

    It takes parameters, and does not set TensorFlow's global seed. That drops every
    cached kernel, and making them again doubles the time of a short eager test.
    """

    def setUp(self):
        super(tf.test.TestCase, self).setUp()
        random.seed(0)
        np.random.seed(0)


class TestCase(AgentsCase):
    """Also sets TensorFlow's global seed, once for the class.

    Sestet does not use that seed; a test whose values depend on it sets it again.
    """

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        tf.random.set_seed(0)


def each(classes):
    """Runs a test once for each agent class."""
    return parameterized.named_parameters((c.__name__, c) for c in classes)


def known(agent_class, **settings):
    """Those of `settings` that the class takes."""
    names = inspect.signature(agent_class).parameters
    return {name: value for name, value in settings.items() if name in names}


def rows_for(agent):
    """The length of a short batch that the agent can learn from."""
    request = agent.data_request
    return request.window_length if request.replay else 2


def make(agent_class, action_spec=None, observation_spec=VECTOR, **settings):
    """A small agent, by default for the widest kind of action that it serves."""
    if action_spec is None:
        action_spec = LEVELS if agent_class in CONTINUOUS_ONLY else MIXED
        if agent_class in DISCRETE_ONLY:
            action_spec = CHOICE
    defaults = {"hidden_sizes": (8,)}
    if agent_class in (agents.PPO, agents.VMPO, agents.AlphaZero):
        defaults["epochs"] = 1
    if agent_class is agents.NeuralLinear:
        defaults["memory_size"] = 512
    return agent_class(observation_spec, action_spec, **defaults | settings)


def acting(agent):
    """`agent.act`; for AlphaZero, with the extras of a search that chose its action."""

    def act(observation, state, seed):
        action, _, state = agent.act(observation, state, seed)
        choice = agent.codec.choice(agent.codec.encode(action))
        ones = tf.ones_like(choice, tf.float32)
        policy = tf.one_hot(choice, agent.codec.num_choices)
        extras = {"policy": policy, "value": ones, "side": ones, "followed": ones > 0}
        return action, extras, state

    return act if isinstance(agent, agents.AlphaZero) else agent.act


def batch_for(agent, length=4, width=6, seed=0, **fields):
    """Random transitions [length, width] with a feed-forward agent's own actions.

    `fields` replace those of the result, and are broadcast to its shapes.
    """
    draws = np.random.default_rng(seed)
    outer = (length, width)
    rows = {
        "observation": draws.normal(size=(*outer, 2)).astype(np.float32),
        "next_observation": draws.normal(size=(*outer, 2)).astype(np.float32),
        "reward": draws.normal(size=outer).astype(np.float32),
        "terminated": np.zeros(outer, bool),
        "truncated": np.zeros(outer, bool),
    }
    for name, value in fields.items():
        if name in ("reward", "terminated", "truncated"):
            value = np.broadcast_to(value, outer).astype(rows[name].dtype)
        rows[name] = value
    rows = tf.nest.map_structure(tf.constant, rows)
    state = agent.initial_state(length * width)
    acted = acting(agent)(nests.merge_time(rows["observation"]), state, seed)
    action, extras = nests.split_time(acted[:2], *outer)
    return utils.Transition(**{"action": action, "extras": extras} | rows)


def update(agent, batch, seed=0, **arguments):
    """One eager update from the initial state; returns its metrics as numbers."""
    state = agent.initial_state(batch.reward.shape[1])
    metrics = agent.update(batch, state, seed, **arguments).metrics
    return {name: np.asarray(value) for name, value in metrics.items()}


def values_of(agent, observation):
    """`agent.value` for a feed-forward agent and observations [T, B]."""
    flat = nests.merge_time(observation)
    size = tf.nest.flatten(flat)[0].shape[0]
    outer = tf.nest.flatten(observation)[0].shape[:2]
    return agent.value(flat, agent.initial_state(size)).numpy().reshape(outer)


class Constant(snt.Module):
    """A hidden layer of one unit that is always 0, which leaves a head its biases."""

    def __call__(self, inputs):
        return tf.zeros_like(inputs[:, :1])


def set_biases(module, values):
    """Sets every bias that has the size of `values`, in target networks too."""
    layers = [layer for layer in module.submodules if isinstance(layer, snt.Linear)]
    found = [
        layer.b
        for layer in layers
        if layer.output_size == len(values) and layer.input_size
    ]
    assert found
    for variable in found:
        variable.assign(values)


def arrays(variables):
    return [variable.numpy() for variable in variables]


def assign(variables, values):
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def moved(before, variables):
    """For each variable, whether it differs from its earlier value."""
    return [
        bool(np.any(a != b)) for a, b in zip(before, arrays(variables), strict=True)
    ]


def train(agent, env, steps, **options):
    """Trains in a plain graph, which starts sooner than XLA; returns all log lines."""
    lines = []
    defaults = {"xla": False, "eval_every": 0, "log_every": steps // 10}
    options = defaults | {"callbacks": [lines.append]} | options
    training.Trainer(agent, env, progress=False, **options).run(steps)
    return lines
