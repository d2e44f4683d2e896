"""The experiments that release 0.3.0 ran: one of each new kind of run, in format 3.

Like `cases.py`, this stands for its users' programs, and is not adapted to later ones.
"""

import tensorflow as tf

from sestet import agents, envs, training, utils
from tests.releases.cases import Case, Drift


class Costly(Drift):
    """Reports a cost, and shows the critics more than the policy."""

    observation_spec = {  # noqa: RUF012
        "position": Drift.observation_spec,
        "privileged": utils.Spec([2]),
    }

    def observe(self, state):
        return {"position": super().observe(state), "privileged": tf.sin(3 * state)}

    def transition(self, state, action, seed):
        cost = tf.abs(action[:, 0])
        return *super().transition(state, action, seed), {"cost": cost}


class Crew(envs.MultiPlayerEnvironment):
    """Two rowers and a cox push one boat. Their different spaces make two teams."""

    players = ("rower_0", "rower_1", "cox")
    observation_spec = state_spec = utils.Spec([1])
    action_specs = {  # noqa: RUF012
        name: utils.Spec([], tf.int32, 0, 2 if name == "cox" else 1, categorical=True)
        for name in players
    }
    max_episode_steps = 5

    def initial(self, seed):
        return utils.random_uniform(seed, [self.num_envs, 1], -1.0, 1.0)

    def observe(self, state):
        return {name: tf.sin(state + i) for i, name in enumerate(self.players)}

    def transition(self, state, action, seed):
        pushes = tf.cast(tf.stack([action[x] for x in self.players], 1), tf.float32)
        state += 0.3 * tf.reduce_sum(pushes - 0.6, 1, keepdims=True)
        return state, state - 0.1 * pushes, tf.abs(state[:, 0]) > 1.3


_SMALL = {"hidden_sizes": (4,), "learning_rate": 0.01, "rollout_length": 4}


def crew(observation_spec, action_spec, seed):
    def member(team, kind, **settings):
        specs = observation_spec[team], action_spec[team]
        return kind(*specs, seed=seed, epochs=1, **_SMALL, **settings)

    return training.Teams(
        {
            "rower": member("rower", agents.PQN, mixer="qmix"),
            "cox": member("cox", agents.PPO),
        }
    )


def _case(agent, env, *bindings, flags=(), **settings):
    own = (f"{agent.__name__}.{k} = {v!r}" for k, v in (_SMALL | settings).items())
    bindings = "Run.preset = False", *bindings, *own
    return Case(agent, env, bindings, flags=flags, steps=128, more_steps=32)


_COSTLY, _GAME = f"{__name__}:Costly", "TicTacToe-v0"
_REPLAY = "capacity=96", "batch_size=8", "warmup_steps=48", "steps_per_update=16"

RECORDING = _COSTLY
"""The environment of "0.3.0/recording"."""

CASES = {
    "0.3.0/AlphaZero": _case(
        agents.AlphaZero,
        _GAME,
        "Trainer.eval_every = 0",
        *(f"BoardEncoder.{x}" for x in ("blocks=1", "channels=2", "size=4")),
        num_simulations=2,
        epochs=1,
    ),
    "0.3.0/PPO_self_play": _case(
        agents.PPO,
        _GAME,
        "Trainer.eval_games = 4",
        *(f"SelfPlay.{x}" for x in ("pool_size=3", "freeze_every=32", "swap_every=16")),
        epochs=1,
    ),
    "0.3.0/PPO_cost_limit": _case(agents.PPO, _COSTLY, cost_limit=1.0, epochs=1),
    "0.3.0/SAC_demonstrations": _case(
        agents.SAC,
        _COSTLY,
        *(f"ReplaySettings.{x}" for x in (*_REPLAY, "priority_exponent=0.5")),
        flags=("--demonstrations=recording",),
        cost_limit=1.0,
    ),
    "0.3.0/teams_mixer": Case(crew, f"{__name__}:Crew", steps=128, more_steps=32),
}
