"""The experiments that release 0.2.0 ran: one of each agent and encoder, in format 2.

Like `cases.py`, this stands for its users' programs, and is not adapted to later ones.
"""

import tensorflow as tf

from sestet import agents, utils
from tests.releases.cases import Case, Cells, Layers

_CELLS, _DRIFT, _NESTED = (
    f"tests.releases.cases:{name}" for name in ("Cells", "Drift", "Nested")
)
_CARTPOLE = "CartPole-v1"
_ALWAYS = (
    "Run.preset = False",
    "envs.load.max_episode_steps = 9",
)
_REPLAY = tuple(
    f"ReplaySettings.{x}"
    for x in ("capacity=96", "batch_size=8", "warmup_steps=48", "steps_per_update=8")
)
_ON_POLICY = {"hidden_sizes": (2,), "learning_rate": 0.01, "rollout_length": 4}
_KEYED = "tests.releases.cases_0_2_0:Keyed"


class Keyed(Cells):
    """Has a key whose name a later release has reserved."""

    observation_spec = {"privileged": utils.Spec([1]), "x": utils.Spec([1])}  # noqa: RUF012

    def observe(self, state):
        return {"privileged": state[:, :1], "x": state[:, 1:]}


def _case(name, env, *bindings, suffix="", **settings):
    agent = getattr(agents, name)
    settings = {"hidden_sizes": (4,), "learning_rate": 0.01} | settings
    if name.startswith("Lin"):
        del settings["hidden_sizes"], settings["learning_rate"]
    own = (f"{name}.{key} = {value!r}" for key, value in settings.items())
    case = Case(agent, env, (*_ALWAYS, *bindings, *own), steps=128, more_steps=16)
    return {f"0.2.0/{name}{suffix}": case}


RECORDING = _NESTED
"""The environment of "0.2.0/recording"."""

CASES = {
    **_case("A2C", _CARTPOLE, rollout_length=4),
    **_case("BC", _DRIFT, *_REPLAY),
    **_case("C51", _CARTPOLE, *_REPLAY, num_atoms=5),
    **_case("CQL", _DRIFT, *_REPLAY, num_samples=2),
    **_case("CrossQ", _DRIFT, *_REPLAY),
    **_case("DQN", "BitFlip-v0", *_REPLAY, "ReplaySettings.hindsight = @Hindsight()"),
    **_case("HIDIO", _DRIFT, *_REPLAY, skill_length=2),
    **_case("IMPALA", _CARTPOLE, rollout_length=4),
    **_case("IQL", _DRIFT, *_REPLAY),
    **_case("LinUCB", _CARTPOLE),
    **_case("LinearThompson", _CARTPOLE),
    **_case("MPO", _DRIFT, *_REPLAY, num_samples=3),
    **_case("NeuralLinear", _CARTPOLE, memory_size=64, batch_size=8, rollout_length=4),
    **_case(
        "PPO",
        _NESTED,
        *("Trainer.bonus = @RND()", "RND.hidden_sizes = (4,)", "RND.size = 3"),
        rollout_length=4,
        epochs=2,
        recurrent=True,
    ),
    **_case("PQN", _CARTPOLE, rollout_length=4, epochs=1),
    **_case(
        "QRDQN",
        _CARTPOLE,
        *(*_REPLAY, "ReplaySettings.priority_exponent = 0.5"),
        num_quantiles=3,
        normalize_rewards=True,
    ),
    **_case("SAC", _NESTED, *_REPLAY),
    **_case("SARSA", _DRIFT, *_REPLAY),
    **_case("TD3", _DRIFT, *_REPLAY),
    **_case("TQC", _DRIFT, *_REPLAY, num_quantiles=4, distribution="state_dependent"),
    **_case("VMPO", _DRIFT, rollout_length=4, epochs=1),
    **_case("A2C", _CELLS, suffix="_embedding", rollout_length=4, hidden_sizes=(2,)),
    # With a network of the user's, that release chose version 1 of the encoder.
    **_case(
        "DQN",
        _CELLS,
        *(*_REPLAY, "DQN.critic = @ResidualMLP()", "ResidualMLP.size = 3"),
        suffix="_bound_critic",
    ),
    "0.2.0/A2C_own_critic": Case(
        agents.A2C,
        _CELLS,
        arguments=lambda: _ON_POLICY | {"critic": Layers()},
        steps=128,
        more_steps=16,
    ),
    **_case("PQN", _KEYED, suffix="_privileged", rollout_length=4, epochs=1),
    "0.2.0/A2C_privileged": Case(
        agents.A2C,
        _KEYED,
        arguments=lambda: _ON_POLICY | {"critic": Layers()},
        steps=128,
        more_steps=16,
    ),
    "0.2.0/A2C_keras_encoder": Case(
        agents.A2C,
        _CELLS,
        arguments=lambda: _ON_POLICY | {"encoder": tf.keras.layers.Dense(2, "tanh")},
        steps=128,
        more_steps=16,
    ),
}
