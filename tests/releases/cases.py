"""The experiments that release 0.1.0 ran, written as its users could have.

This file stands for their programs. It uses only that release's public names, and is
not adapted to later ones.
"""

import dataclasses
from collections.abc import Callable

import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, networks, ops, utils

RATE = 0.02  # So high that one update with a wrong moment or target shows.


class Drift(envs.GraphEnvironment):
    """A point that is paid for going right. One feature has a variance near 1e-8."""

    observation_spec = utils.Spec([3])
    action_spec = utils.Spec([2], tf.float32, -2, 1)
    max_episode_steps = 7

    def initial(self, seed):
        return utils.random_uniform(seed, [self.num_envs, 2], -1.0, 1.0)

    def observe(self, state):
        return tf.concat([state + 2, 2e-4 + 1.4e-4 * tf.sin(9 * state[:, :1])], 1)

    def push(self, action):
        return action + 0.5

    def transition(self, state, action, seed):
        push = self.push(action)
        state += 0.3 * push + utils.random_uniform(seed, state.shape, -0.2, 0.2)
        reward = push[:, 0] - state[:, 1] * push[:, 1]
        return state, reward, tf.abs(state[:, 0]) > 1.3


class Nested(Drift):
    """Has every kind of leaf, and mixed actions."""

    observation_spec = {  # noqa: RUF012
        "action_mask": {"gear": utils.Spec([3], tf.bool)},
        "camera": utils.Spec([2, 3, 1], tf.uint8, 0, 255),
        "position": Drift.observation_spec,
        "side": utils.Spec([], tf.int32, 1, 2, categorical=True),
        "wind": utils.Spec([3]),
    }
    action_spec = {  # noqa: RUF012
        "gear": utils.Spec([], tf.int64, -1, 1, categorical=True),
        "steer": utils.Spec([2], tf.float32, -2, 1),
    }

    def observe(self, state):
        bright = tf.cast(state[:, :, None] > [-0.5, 0.0, 0.5], tf.int32)
        return {
            "action_mask": {"gear": state[:, :1] > [-0.5, -9.0, -9.0]},
            "camera": tf.cast(200 * bright[..., None], tf.uint8),
            "position": super().observe(state),
            "side": 1 + tf.cast(state[:, 1] > 0, tf.int32),
            "wind": 5 * tf.cos(state[:, 1:] * [1.0, 2.0, 3.0]),
        }

    def push(self, action):
        return action["steer"] + 0.5 * tf.cast(action["gear"], tf.float32)[:, None]


class Cells(Drift):
    """Shows only which of 600 cells the point is in."""

    observation_spec = utils.Spec([], tf.int64, 0, 599, categorical=True)
    action_spec = utils.Spec([], tf.int64, 0, 2, categorical=True)

    def observe(self, state):
        return 60 * tf.cast(tf.clip_by_value(3 * state[:, 0] + 5, 0, 9), tf.int64) + 59

    def push(self, action):
        return tf.gather([[-1.0, 0.0], [0.0, 1.0], [1.0, -1.0]], action)


class Items(Cells):
    """Has a key `action_features`, which to this release is like any other."""

    observation_spec = {  # noqa: RUF012
        "action_features": utils.Spec([3, 2]),
        "position": Drift.observation_spec,
    }

    def observe(self, state):
        return {
            "action_features": tf.sin(state[:, None] * [[1.0], [2.0], [3.0]]),
            "position": Drift.observe(self, state),
        }


class Wide(Cells):
    """Has so large an observation that later releases store it once, not twice."""

    observation_spec = utils.Spec([64])
    max_episode_steps = 2

    def observe(self, state):
        return tf.round(4 * tf.tile(state, [1, 32]))


class Layers(snt.Module):
    """A user's own network, for any nest. Two of its layers have the same shape."""

    def __init__(self):
        super().__init__()
        self.first = snt.Linear(5)
        self.norm = snt.LayerNorm(-1, create_scale=True, create_offset=True)
        self._rest = [snt.Linear(5), snt.Linear(5)]

    def __call__(self, inputs):
        leaves = [snt.flatten(leaf) for leaf in tf.nest.flatten(inputs)]
        hidden = self.norm(self.first(tf.concat(leaves, 1)))
        for layer in self._rest:
            hidden = tf.tanh(layer(hidden))
        return hidden


class Reinforce(agents.Agent):
    """A user's own agent, of Sonnet's modules and Sestet's."""

    def __init__(self, observation_spec, action_spec, seed=0):
        super().__init__(observation_spec, action_spec)
        self.seed = seed
        self.encoder = networks.Encoder(observation_spec)
        self._actor = snt.nets.MLP([4, int(action_spec.maximum) + 1])
        self._critic = networks.ValueHead(networks.MLP([4]))
        features = self.encoder(tf.zeros([1, *observation_spec.shape]))
        self._actor(features), self._critic(features)
        self.optimizer = snt.optimizers.Adam(RATE)
        weights = self.trainable_variables
        self.optimizer.apply([tf.zeros_like(w) for w in weights], weights)  # Its slots.

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=4, window_length=4)

    def act(self, observation, state, seed, greedy=False):
        logits = self._actor(self.encoder(observation))
        action = tf.argmax(logits, -1) if greedy else ops.softmax().sample(seed, logits)
        return tf.cast(action, self.action_spec.dtype), (), state

    def value(self, observation, state):
        return self._critic(self.encoder(observation))

    def update(self, batch, state, seed, weights=None):
        ones = tf.ones_like(batch.reward)
        returns = ops.discounted_returns(
            batch.reward,
            batch.bootstrap_discount(0.9),
            0 * ones,
            continues_t=batch.continues,
        )
        with tf.GradientTape() as tape:
            features = snt.BatchApply(self.encoder)(batch.observation)
            errors = returns - snt.BatchApply(self._critic)(features)
            logits = self._actor(features)
            loss = ops.policy_gradient_loss(logits, batch.action, errors, ones)
            loss += tf.reduce_mean(tf.square(errors))
        variables = self.trainable_variables
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        self.encoder.update(batch.observation)
        self.steps.assign_add(tf.cast(tf.size(ones), tf.float64))
        return agents.UpdateResult({"loss": loss})


@dataclasses.dataclass(frozen=True)
class Case:
    """An experiment. `sestet train` runs it if it has `bindings`, and else Python.

    Attributes:
        agent: The class.
        env: A name for `envs.load`.
        bindings: gin's, for the command line.
        arguments: Makes the agent's keyword arguments, for Python.
        flags: More for the first command, which runs in the release's folder.
        backend: As for `envs.load`.
        steps: How far the release trained it.
        more_steps: How much further it is trained once it is opened.
    """

    agent: type
    env: str
    bindings: tuple[str, ...] = ()
    arguments: Callable[[], dict] = dict
    flags: tuple[str, ...] = ()
    backend: str = "graph"
    steps: int = 160
    more_steps: int = 48


def _own(env):
    return f"{__name__}:{env.__name__}"


def _bind(owner, **values):
    return tuple(f"{owner}.{name} = {value}" for name, value in values.items())


def _schedule(owner):
    return (
        f"{owner}.learning_rate = @learning_rate/LinearSchedule()",
        *_bind("learning_rate/LinearSchedule", start=RATE, end=RATE / 4, steps=250),
    )


def _replay(**changes):
    """So small that it has wrapped round by the time that it is saved."""
    settings = {"capacity": 96, "batch_size": 8, "warmup_steps": 48}
    return settings | {"steps_per_update": 4} | changes


def _off_policy(**changes):
    return {
        "hidden_sizes": (6,),
        "learning_rate": RATE,
        "target_rate": 0.1,
        "replay": agents.ReplaySettings(**_replay()),
    } | changes


_SHORT = "envs.load.max_episode_steps = 15"

CASES = {
    "ppo_nested_recurrent": Case(
        agents.PPO,
        _own(Nested),
        _bind("PPO", hidden_sizes=(4,), rollout_length=4, recurrent=True)
        + _bind("PPO", epochs=2, minibatch_size=8, kl_target=0.003, learning_rate=3e-3),
        more_steps=32,
    ),
    "ppo_600_labels": Case(
        agents.PPO,
        _own(Cells),
        _bind("PPO", hidden_sizes=(14,), rollout_length=4, epochs=2) + _schedule("PPO"),
    ),
    "a2c_head_sonnet": Case(
        agents.A2C,
        "CartPole-v1",
        arguments=lambda: {
            "rollout_length": 4,
            "encoder": Layers(),
            "recurrent": snt.GRU(3),
            "head": networks.PolicyBaselineHead(2, [4], [4]),
            "optimizer": snt.optimizers.RMSProp(RATE / 4, momentum=0.5, epsilon=1e-6),
        },
    ),
    "impala_host": Case(
        agents.IMPALA,
        "CartPole-v1",
        _bind("IMPALA", hidden_sizes=(4, 4), rollout_length=4, publish_period=4)
        + _schedule("IMPALA"),
        backend="gym",
        more_steps=64,
    ),
    "vmpo": Case(
        agents.VMPO,
        "Pendulum-v1",
        (
            *_bind("VMPO", hidden_sizes=(4,), rollout_length=4, epochs=2),
            *_schedule("VMPO"),
            "KLBounds.learning_rate = 0.1",
            _SHORT,
        ),
    ),
    "dqn_action_features_keras": Case(
        agents.DQN,
        _own(Items),
        arguments=lambda: _off_policy(
            optimizer=tf.keras.optimizers.Adam(RATE, epsilon=1e-5),
            epsilon=agents.LinearSchedule(1.0, 0.1, 200),
            target_rate=0.5,
            target_period=3,
            replay=agents.ReplaySettings(
                **_replay(
                    priority_exponent=0.8,
                    importance_exponent=agents.LinearSchedule(0.2, 1.0, 200),
                )
            ),
        ),
        more_steps=16,
    ),
    "c51_recurrent_prioritised": Case(
        agents.C51,
        "CartPole-v1",
        _bind("C51", hidden_sizes=(4,), recurrent=True, burn_in=1, sequence_length=2)
        + _bind("C51", num_atoms=5, min_value=0, max_value=12, n_step=2)
        + _bind("C51", target_rate=0.1, target_period=1)
        + _bind("ReplaySettings", **_replay(priority_exponent=0.8))
        + _schedule("C51"),
        more_steps=16,
    ),
    "sac_nested_prior": Case(
        agents.SAC,
        _own(Nested),
        _bind("SAC", hidden_sizes=(6,), learning_rate=3e-3, target_rate=0.1)
        + _bind("SAC", prior="@RepeatActionPrior()")
        + _bind("RepeatActionPrior", probability=0.5, scale=0.5)
        + _bind("EntropySettings", learning_rate=0.05)
        + _bind("ReplaySettings", **_replay()),
        more_steps=16,
    ),
    "sac_own_networks_host": Case(
        agents.SAC,
        _own(Drift),
        arguments=lambda: _off_policy(
            encoder=Layers(),
            actor=Layers(),
            critic=Layers(),
            optimizer=snt.optimizers.Adam,
            learning_rate=agents.LinearSchedule(RATE, RATE / 4, 200),
            entropy=agents.EntropySettings(learning_rate=0.05),
            n_step=2,
        ),
        backend="gym",
        more_steps=16,
    ),
    "sarsa_deterministic_keras": Case(
        agents.SARSA,
        _own(Drift),
        arguments=lambda: _off_policy(
            deterministic=True,
            optimizer=lambda learning_rate: tf.keras.optimizers.SGD(learning_rate, 0.8),
        ),
        more_steps=16,
    ),
    "mpo_nested_recurrent": Case(
        agents.MPO,
        _own(Nested),
        arguments=lambda: _off_policy(
            encoder=Layers(),
            recurrent=networks.GRU(3),
            burn_in=1,
            sequence_length=2,
            num_samples=4,
            bounds=agents.KLBounds(per_dimension=True, learning_rate=0.1),
        ),
        more_steps=16,
    ),
    "hidio_skill_encoder": Case(
        agents.HIDIO,
        _own(Drift),
        _bind("HIDIO", hidden_sizes=(6,), learning_rate=RATE, skill_encoder=True)
        + _bind("HIDIO", skill_size=2, worker_settings={"target_rate": 0.1})
        + _bind("ReplaySettings", **_replay()),
        more_steps=12,
    ),
    "hidio_discrete_sonnet": Case(
        agents.HIDIO,
        _own(Items),
        arguments=lambda: {
            "hidden_sizes": (6,),
            "encoder": Layers(),
            "discrete_skills": True,
            "skill_length": 2,
            "optimizer": snt.optimizers.Momentum(RATE, 0.8),
            "replay": agents.ReplaySettings(**_replay()),
        },
        more_steps=12,
    ),
    "dqn_wide": Case(
        agents.DQN,
        _own(Wide),
        arguments=lambda: _off_policy(hidden_sizes=(2,)),
        more_steps=16,
    ),
    "own_agent": Case(Reinforce, "CartPole-v1"),
}

# Saved by `tf.train.Checkpoint(agent=agent).write`, with no run directory.
PLAIN = Case(agents.SAC, _own(Drift), arguments=_off_policy, more_steps=64)
