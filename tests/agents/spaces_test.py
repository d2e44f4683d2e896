"""Every agent on awkward Gymnasium spaces."""

import os

import gymnasium
import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from sestet import agents, envs, training, utils
from sestet.testing.rollouts import collect
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import each, make

HUGE = np.finfo(np.float32).max
DISCRETE = {
    "offset": spaces.Discrete(3, start=-1),
    "entries": spaces.Tuple([spaces.MultiDiscrete([4, 2, 3])]),
}
CONTINUOUS = {
    "scalar": spaces.Box(0, 1, ()),
    "single": spaces.Box(0, 1, (1,)),
    "skewed": spaces.Box(np.array([-0.1, 2]), np.array([0.1, 6]), dtype=np.float64),
    "wide": spaces.Box(np.float32([-np.inf, -HUGE, -1]), np.float32([np.inf, HUGE, 1])),
}
OBSERVATIONS = spaces.Dict(
    frames=spaces.Box(0, 255, (2, 8, 9, 3), np.uint8),
    planes=spaces.Box(0, 255, (3, 8, 9), np.uint8),
    vector=spaces.Box(90, 110, (2,), np.float64),
    labels=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(2)]),
)


def action_space(agent_class):
    discrete = {} if agent_class in support.CONTINUOUS_ONLY else DISCRETE
    continuous = {} if agent_class in support.DISCRETE_ONLY else CONTINUOUS
    return spaces.Dict(discrete | continuous)


class Strict(gymnasium.Env):
    """Shows random observations, and refuses an action from outside its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        return self.observation_space.sample(), 1.0, False, False, {}


def observations(space, count):
    space.seed(0)
    rows = [space.sample() for _ in range(count)]
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *rows)


def short(agent_class):
    """Settings under which the second step ends in an update of every network."""
    if not support.known(agent_class, replay=None):
        return {"rollout_length": 2}
    replay = agents.ReplaySettings(
        capacity=100, batch_size=4, warmup_steps=2, steps_per_update=1
    )
    return support.known(
        agent_class, replay=replay, n_step=1, sequence_length=1, actor_period=1
    )


class Spy(snt.Module):
    """An encoder that keeps what it is given."""

    def __init__(self):
        super().__init__()
        self.seen = lambda: None
        self.seen.inputs = []

    def __call__(self, inputs):
        self.seen.inputs.append(inputs)
        return inputs["vector"]


class SpacesTest(support.TestCase):
    def assert_members(self, action, space, count):
        """Exact shapes and dtypes, within the bounds."""
        for (path, spec), leaf in zip(
            nests.flatten_with_paths(utils.spec_from_space(space)),
            tf.nest.flatten(action),
            strict=True,
        ):
            self.assertEqual(
                (leaf.shape, leaf.dtype), ((count, *spec.shape), spec.dtype)
            )
            inside = (leaf.numpy() >= spec.minimum) & (leaf.numpy() <= spec.maximum)
            self.assertTrue(inside.all() and np.isfinite(leaf).all(), path)

    def assert_covers(self, action, agent_class):
        """The actions of an untrained agent reach all over their space."""
        action = tf.nest.map_structure(np.asarray, action)
        if "offset" in action:
            self.assertEqual(set(action["offset"]), {-1, 0, 1})
            values = [set(column) for column in action["entries"][0].T]
            self.assertEqual(values, [{0, 1, 2, 3}, {0, 1}, {0, 1, 2}])
        if "skewed" in action:
            above = np.mean(action["skewed"] > [0, 4], 0)
            self.assertAllClose(above, [0.5, 0.5], atol=0.15)
            # Until its first update, TD3 draws an unbounded entry from -1 to 1.
            far = agent_class is not agents.TD3
            self.assertAllEqual(np.abs(action["wide"]).max(0) > 1.5, [far, far, False])

    @each(support.ALL)
    def test_acts_and_learns_on_every_kind_of_leaf(self, agent_class):
        space, seen, channels = action_space(agent_class), OBSERVATIONS, {6, 3}
        if agent_class in support.LINEAR_BANDITS:  # They train no network.
            seen = spaces.Dict(vector=seen["vector"], labels=seen["labels"])
            channels = set()
        if agent_class is agents.AlphaZero:  # Its tower adds a plane to each board.
            channels = {7, 4, 32}
        settings = short(agent_class) | support.known(agent_class, epsilon=1.0)
        agent = make(agent_class, space, seen, **settings)
        kernels = {v.shape[2] for v in agent.trainable_variables if v.shape.rank == 4}
        self.assertEqual(kernels, channels)

        state = agent.initial_state(200)
        action, extras, _ = agent.act(observations(seen, 200), state, 0)
        self.assert_members(action, space, 200)
        self.assert_covers(action, agent_class)
        if agent_class in support.ON_POLICY:
            sample = extras["sample"]["skewed"].numpy()
            self.assertGreater(np.abs(sample).max(), 1.5)
            expected = np.clip(sample, -1, 1) * [0.1, 2] + [0, 4]
            self.assertAllClose(action["skewed"], expected)

        before = support.arrays(agent.trainable_variables)
        env = envs.load(lambda: Strict(seen, space), 2)
        if agent_class in (agents.PPO, agents.SAC):  # With and without a replay buffer.
            metrics = support.train(agent, env, 4, eager=True, log_every=4)[-1]
            self.assertEqual(metrics["skipped_updates"], 0)
        else:
            data = collect(agent, env, act=support.acting(agent))
            metrics = agent.update(*data, 0).metrics
        self.assertTrue(np.isfinite(list(metrics.values())).all(), metrics)
        after = agent.trainable_variables
        self.assertContainsSubset({v.dtype for v in after}, {tf.float32})
        moved = zip(support.moved(before, after), after, strict=True)
        self.assertEmpty([v.name for m, v in moved if v.shape.rank > 1 and not m])
        if agent_class is agents.PPO:
            self.assertNear(metrics["ratio"], 1.0, 1e-4)
        greedy = agent.act(observations(seen, 1), agent.initial_state(1), 0, True)[0]
        self.assert_members(greedy, space, 1)

    @each([agents.PPO, agents.DQN])
    def test_the_export_gives_members_of_the_space(self, agent_class):
        space, seen = action_space(agent_class), OBSERVATIONS["vector"]
        path = os.path.join(self.get_temp_dir(), "policy")
        training.export(make(agent_class, space, seen), path)
        policy = tf.saved_model.load(path)
        action, _ = policy.sample(observations(seen, 200), {}, 0)
        self.assert_members(action, space, 200)
        self.assert_covers(action, agent_class)
        self.assert_members(policy.act(observations(seen, 1)), space, 1)

    def test_multi_discrete_has_one_log_probability_a_sample(self):
        agent = make(agents.PPO, spaces.MultiDiscrete([4, 2, 3]), debug_summaries=True)
        metrics = support.update(agent, support.batch_for(agent, 4, 6))
        uniform = np.full(24, -np.log(4 * 2 * 3))
        self.assertAllClose(metrics["collect_log_probabilities"], uniform, atol=0.1)

    @each(support.WITH_CHOICES)
    def test_an_integer_box_reaches_both_ends(self, agent_class):
        space = spaces.Box(-1, 1, (4,), np.int32)
        agent = make(agent_class, space, **support.known(agent_class, epsilon=1.0))
        action = agent.act(np.ones([100, 2]), agent.initial_state(100), 0)[0]
        self.assert_members(action, space, 100)
        self.assertEqual([set(x) for x in action.numpy().T], [{-1, 0, 1}] * 4)

    @each(x for x in support.ALL if x is not agents.HIDIO)  # Its parts have copies.
    def test_acting_and_learning_see_the_same_inputs(self, agent_class):
        """Images are scaled, and only the continuous leaves are normalised."""
        space, spy = spaces.Dict(OBSERVATIONS.spaces), Spy()
        actions = spaces.Box(-1, 1, (1,))
        if agent_class in support.WITH_CHOICES:
            actions, space["action_mask"] = spaces.Discrete(2), spaces.Box(1, 3, (2,))
        normalize = agent_class not in support.LINEAR_BANDITS
        agent = make(
            agent_class,
            actions,
            space,
            encoder=spy,
            normalize_observations=normalize,
            **short(agent_class),
        )
        env = envs.load(lambda: Strict(space, actions), 8)
        batch, state = collect(agent, env, 1, act=support.acting(agent))
        raw = tf.nest.map_structure(np.asarray, nests.index(batch.observation, 0))
        acted = spy.seen.inputs[-1]
        spy.seen.inputs.clear()
        agent.update(batch, state, 0)
        if agent_class is not agents.NeuralLinear:  # It moves its statistics first.
            frames = acted["frames"]  # Some agents begin with the next observations.
            found = [x for x in spy.seen.inputs if np.array_equal(x["frames"], frames)]
            self.assertAllClose(found[0], acted)

        agent.act(raw, state, 0, greedy=True)  # IMPALA samples with older statistics.
        vector = raw["vector"]
        if normalize:
            vector = (vector - vector.mean(0)) / vector.std(0)
        expected = {
            "frames": raw["frames"].transpose(0, 2, 3, 1, 4).reshape(8, 8, 9, 6) / 255,
            "planes": raw["planes"].transpose(0, 2, 3, 1) / 255,
            "vector": vector,
            "labels": (np.eye(2)[raw["labels"][0] - 5], raw["labels"][1]),
        }
        if "action_mask" in raw:
            expected["action_mask"] = np.ones([8, 2])
        self.assertAllClose(spy.seen.inputs[-1], expected, atol=1e-4)

    @each(x for x in support.ALL if support.known(x, replay=None))
    def test_replay_keeps_one_byte_a_pixel(self, agent_class):
        image = spaces.Box(0, 255, (16, 16, 3), np.uint8)
        space = spaces.Dict(image=image, vector=spaces.Box(-1, 1, (2,)))
        agent = make(agent_class, None, space, encoder=Spy(), **short(agent_class))
        replay = training.Replay.for_agent(agent, 1)
        row_bytes = sum(v.numpy().nbytes for v in replay.variables) / 100
        self.assertBetween(row_bytes, 16 * 16 * 3, 2 * 16 * 16 * 3 + 100)

    def test_a_space_that_cannot_be_served_names_an_agent_that_can(self):
        many = spaces.MultiBinary(13)
        for agent_class, space, cause in (
            (agents.DQN, support.MIXED, "action/levels"),
            (agents.C51, support.LEVELS, "needs discrete"),
            (agents.SARSA, support.MIXED, "action/choice"),
            (agents.SARSA, spaces.Box(-1, 1, (4,), np.int32), "needs continuous"),
            (agents.SAC, many, "8192"),
            (agents.MPO, many, "8192"),
            (agents.DQN, many, "8192"),
        ):
            with self.assertRaisesRegex(
                utils.SestetError, f"{cause}.*PPO serves? this"
            ):
                make(agent_class, space)
            make(agents.PPO, space)

    def test_a_mask_on_integers_that_are_rounded_is_refused(self):
        observation = spaces.Dict(action_mask=spaces.MultiBinary(100))
        with self.assertRaisesRegex(utils.SestetError, "cannot be masked"):
            make(agents.PPO, spaces.Box(0, 99, (), np.int32), observation)
