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
    "whole": spaces.Box(-1, 1, (1,), np.int32),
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
PIXELS = 2 * 8 * 9 * 3 + 3 * 8 * 9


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
    rows = ([space.sample() for _ in range(5)] * count)[:count]
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *rows)


def short(agent_class, steps):
    """Settings under which so many steps end in an update of every network."""
    if not support.known(agent_class, replay=None):
        return support.known(
            agent_class, rollout_length=steps, epochs=1, rows_per_step=8
        )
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
        return tf.concat([inputs["vector"] / 10, *inputs["labels"]], 1)


class SpacesTest(support.AgentsCase):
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
            self.assertEqual(set(action["whole"][:, 0]), {-1, 0, 1})
            values = [set(column) for column in action["entries"][0].T]
            self.assertEqual(values, [{0, 1, 2, 3}, {0, 1}, {0, 1, 2}])
        if "skewed" in action:
            above = np.mean(action["skewed"] > [0, 4], 0)
            self.assertAllClose(above, [0.5, 0.5], atol=0.15)
            # Until its first update, TD3 draws an unbounded entry from -1 to 1.
            far = agent_class is not agents.TD3
            self.assertAllEqual(np.abs(action["wide"]).max(0) > 1.5, [far, far, False])

    def assert_learned(self, agent, before, metrics):
        self.assertTrue(np.isfinite(list(metrics.values())).all(), metrics)
        after = agent.trainable_variables
        self.assertContainsSubset({v.dtype for v in after}, {tf.float32})
        moved = zip(support.moved(before, after), after, strict=True)
        self.assertEmpty([v.name for m, v in moved if v.shape.rank > 1 and not m])

    def assert_preprocessed(self, inputs, raw, normalized):
        """Images are scaled, and only the continuous leaves are normalised."""
        vector = raw["vector"]
        if normalized:
            vector = (vector - vector.mean(0)) / vector.std(0)
        expected = {
            "frames": raw["frames"].transpose(0, 2, 3, 1, 4).reshape(8, 8, 9, 6) / 255,
            "planes": raw["planes"].transpose(0, 2, 3, 1) / 255,
            "vector": vector,
            "labels": (np.eye(2)[raw["labels"][0] - 5], raw["labels"][1]),
        }
        if "action_mask" in raw:
            expected["action_mask"] = {"offset": np.ones([8, 3])}
        self.assertAllClose(inputs, expected, atol=1e-4)

    @each(support.ALL)
    def test_acts_and_learns_on_every_kind_of_leaf(self, agent_class):
        space, seen = action_space(agent_class), spaces.Dict(OBSERVATIONS.spaces)
        if agent_class in support.WITH_CHOICES:
            seen["action_mask"] = spaces.Dict(offset=spaces.Box(1, 3, (3,)))
        # HIDIO's parts would have copies of a spy, so it has the default encoder.
        spy = None if agent_class is agents.HIDIO else Spy()
        normalize = agent_class not in support.LINEAR_BANDITS
        settings = short(agent_class, 1) | support.known(agent_class, epsilon=1.0)
        agent = make(
            agent_class,
            space,
            seen,
            encoder=spy,
            normalize_observations=normalize,
            **settings,
        )
        if agent.data_request.replay:  # It keeps one byte a pixel.
            replay = training.Replay.for_agent(agent, 1)
            row_bytes = sum(v.numpy().nbytes for v in replay.variables) / 100
            self.assertBetween(row_bytes, PIXELS, 2 * PIXELS + 200)

        action, extras, _ = agent.act(
            observations(seen, 200), agent.initial_state(200), 0
        )
        self.assert_members(action, space, 200)
        self.assert_covers(action, agent_class)
        if agent_class in support.ON_POLICY:
            sample = extras["sample"]["skewed"].numpy()
            self.assertGreater(np.abs(sample).max(), 1.5)
            expected = np.clip(sample, -1, 1) * [0.1, 2] + [0, 4]
            self.assertAllClose(action["skewed"], expected)

        env = envs.load(lambda: Strict(seen, space), 8)
        batch, state = collect(agent, env, act=support.acting(agent))
        before = support.arrays(agent.trainable_variables)
        count = len(spy.seen.inputs) if spy else 0
        self.assert_learned(agent, before, agent.update(batch, state, 0).metrics)
        if spy and agent_class is not agents.NeuralLinear:  # Its statistics move first.
            acted, *learned = spy.seen.inputs[count - 1 :]
            frames = acted["frames"]  # Some agents begin with the next observations.
            found = [x for x in learned if np.array_equal(x["frames"], frames)]
            self.assertAllClose(found[0], acted)

        raw = tf.nest.map_structure(np.asarray, nests.index(batch.observation, 0))
        self.assert_members(agent.act(raw, state, 0, greedy=True)[0], space, 8)
        if spy:
            self.assert_preprocessed(spy.seen.inputs[-1], raw, normalize)

    @each([agents.PPO, agents.SAC, agents.AlphaZero, agents.LinUCB])
    def test_each_default_encoder_learns_from_every_kind_of_leaf(self, agent_class):
        space, seen, channels = action_space(agent_class), OBSERVATIONS, {6, 3}
        if agent_class is agents.LinUCB:  # It trains no network.
            seen = spaces.Dict(vector=seen["vector"], labels=seen["labels"])
            channels = set()
        if agent_class is agents.AlphaZero:  # Its tower adds a plane to each board.
            channels = {7, 4, 32}
        agent = make(agent_class, space, seen, **short(agent_class, 2))
        kernels = {v.shape[2] for v in agent.trainable_variables if v.shape.rank == 4}
        self.assertEqual(kernels, channels)

        before = support.arrays(agent.trainable_variables)
        env = envs.load(lambda: Strict(seen, space), 2)
        if agent_class in (agents.PPO, agents.SAC):  # With and without a replay buffer.
            steps = 4 if agent_class is agents.PPO else 2
            metrics = support.train(agent, env, steps, eager=True, log_every=steps)[-1]
            self.assertEqual(metrics["skipped_updates"], 0)
        else:
            data = collect(agent, env, act=support.acting(agent))
            metrics = agent.update(*data, 0).metrics
        self.assert_learned(agent, before, metrics)
        if agent_class is agents.PPO:
            self.assertNear(metrics["ratio"], 1.0, 1e-4)

    def test_the_export_gives_members_of_the_space(self):
        space, seen = action_space(agents.PPO), OBSERVATIONS["vector"]
        path = os.path.join(self.get_temp_dir(), "policy")
        training.export(make(agents.PPO, space, seen), path)
        policy = tf.saved_model.load(path)
        action, _ = policy.sample(observations(seen, 200), {}, 0)
        self.assert_members(action, space, 200)
        self.assert_covers(action, agents.PPO)
        self.assert_members(policy.act(observations(seen, 1)), space, 1)

    def test_multi_discrete_has_one_log_probability_a_sample(self):
        agent = make(agents.PPO, spaces.MultiDiscrete([4, 2, 3]), debug_summaries=True)
        metrics = support.update(agent, support.batch_for(agent, 4, 6))
        uniform = np.full(24, -np.log(4 * 2 * 3))
        self.assertAllClose(metrics["collect_log_probabilities"], uniform, atol=0.1)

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
                utils.SestetError, f"{cause}.*PPO supports? this"
            ):
                make(agent_class, space)
            make(agents.PPO, space)

    def test_a_mask_on_integers_that_are_rounded_is_refused(self):
        observation = spaces.Dict(action_mask=spaces.MultiBinary(100))
        with self.assertRaisesRegex(utils.SestetError, "cannot be masked"):
            make(agents.PPO, spaces.Box(0, 99, (), np.int32), observation)
