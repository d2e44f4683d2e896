"""Search spaces: for each gin name, a list of choices or a range."""

import inspect
import numbers
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import gin

from sestet.experiments.recipes import Recipe
from sestet.training import experiment
from sestet.training.configuration import gin_files
from sestet.training.configuration.bindings import Reference
from sestet.utils.errors import SestetError

Space = dict[str, Any]


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_FALLING_RATE = {
    "learning_rate/LinearSchedule.start": _log(5e-5, 5e-3),
    "learning_rate/LinearSchedule.end": [1e-5],
    "learning_rate/LinearSchedule.share": [1],
}
_DISCOUNT = {"discount": [0.9, 0.95, 0.98, 0.99, 0.995]}
_ROLLOUTS = _DISCOUNT | {"trace_decay": [0.8, 0.9, 0.95, 0.98]}
_POLICY = _ROLLOUTS | {"entropy_cost": _log(1e-5, 0.05)}
_REPLAY = _DISCOUNT | {"n_step": [1, 3, 5], "target_rate": _log(0.002, 0.05)}
_RIDGE = {"ridge": _log(0.01, 1000.0)}
_BY_AGENT: dict[str, Space] = {
    "PPO": _POLICY
    | {
        "rollout_length": [32, 128, 512],
        "epochs": [4, 10, 20],
        "ratio_clipping": [0.1, 0.2, 0.3],
    },
    **dict.fromkeys(("A2C", "IMPALA"), _POLICY | {"rollout_length": [8, 16, 32]}),
    "VMPO": _POLICY | {"rollout_length": [32, 128, 512]},
    "PQN": _ROLLOUTS | {"trace_decay": [0.5, 0.65, 0.8, 0.95], "epochs": [2, 4, 8]},
    **dict.fromkeys(("DQN", "C51", "QRDQN"), _REPLAY | {"n_step": [1, 3, 5, 10]}),
    **dict.fromkeys(("SAC", "MPO"), _REPLAY),
    "TQC": _REPLAY | {"dropped_quantiles": [0, 1, 2, 5]},
    "CrossQ": _DISCOUNT | {"actor_period": [1, 2, 3]},
    "TD3": _REPLAY | {"noise_stddev": _log(0.05, 0.5)},
    "SARSA": _DISCOUNT | {"trace_decay": [0.0, 0.5, 0.8]},
    "AlphaZero": {
        "num_simulations": [8, 16, 32, 64],
        "epochs": [2, 4, 8],
        "epsilon": [0.0, 0.1, 0.3],
        "trace_decay": [0.5, 0.8, 1.0],
    },
    "HIDIO": _DISCOUNT | {"skill_length": [2, 3, 5, 8]},
    "BC": {"hidden_sizes": [(32, 32), (64, 64), (256, 256)]},
    "IQL": {"expectile": [0.6, 0.7, 0.8, 0.9], "inverse_temperature": _log(0.3, 30.0)},
    "CQL": {"conservative_weight": _log(0.02, 10.0), "target_rate": _log(0.002, 0.05)},
    **dict.fromkeys(("LinUCB", "LinearThompson"), _RIDGE | {"alpha": _log(0.03, 3.0)}),
    "NeuralLinear": _RIDGE | {"hidden_sizes": [(32, 16), (64, 32), (128, 64)]},
}
# On logged data, exploration hyperparameters have no effect.
_FOR_LOGS: dict[str, Space] = {
    "TD3": {"cloning_weight": _log(0.02, 1.0), "target_rate": _log(0.002, 0.05)},
    **dict.fromkeys(("LinUCB", "LinearThompson"), _RIDGE),
}


def built_in(agent_class: type, on_logs: bool = False) -> Space:
    """The nearest built-in agent's search space, with a decaying learning rate."""
    spaces = _BY_AGENT | (_FOR_LOGS if on_logs else {})
    agent, takes = agent_class.__name__, inspect.signature(agent_class).parameters
    base = next((x.__name__ for x in agent_class.__mro__ if x.__name__ in spaces), "")
    own = spaces.get(base, _DISCOUNT)
    space = {f"{agent}.{name}": x for name, x in own.items() if name in takes}
    if "learning_rate" in takes and not base.startswith("Lin"):
        space[f"{agent}.learning_rate"] = [Reference("learning_rate/LinearSchedule")]
        space |= _FALLING_RATE
    return space


def left_open(recipe: Recipe) -> Space:
    """In a pool's process: the built-in space, without what the user has bound."""
    gin.clear_config()
    agent_class = experiment.find_agent(recipe.agent)
    bound = {x.name for x in recipe.configure(None).given}
    if any("learning_rate" in name.partition("/")[0].split(".") for name in bound):
        bound |= {f"{agent_class.__name__}.learning_rate", *_FALLING_RATE}
    space = built_in(agent_class, experiment.Run().data is not None)
    return {name: x for name, x in space.items() if name not in bound}


def _is_a_range(x: Any) -> bool:
    return (
        isinstance(x, Mapping)
        and {"low", "high"} <= x.keys() <= {"low", "high", "log"}
        and all(isinstance(x[end], numbers.Real) for end in ("low", "high"))
        and (0 if x.get("log") else -float("inf")) < x["low"] < x["high"]
    )


def checked(space: Any) -> Space:
    """A user's space, from a mapping or from a file in gin's syntax."""
    if isinstance(space, str | os.PathLike):
        space = gin_files.values_in_file(pathlib.Path(space))
    if not (isinstance(space, Mapping) and space):
        raise SestetError(
            "There is nothing to search. Give a search space, with --space."
        )
    for name, x in space.items():
        if not (_is_a_range(x) or (isinstance(x, list) and x)):
            raise SestetError(
                f"The space needs a list of choices for {name}, or a range such as "
                f"{_log(1e-4, 1e-2)}; got {x!r}."
            )
    return dict(space)


def draw(space: Space, trial: Any) -> dict[str, Any]:
    """An Optuna trial's values. Choices are stored by their `repr`."""
    values = {}
    for name, x in space.items():
        if isinstance(x, list):
            choices = {repr(choice): choice for choice in x}
            values[name] = choices[trial.suggest_categorical(name, list(choices))]
        elif isinstance(x["low"], int) and isinstance(x["high"], int):
            values[name] = trial.suggest_int(name, **x)
        else:
            values[name] = float(f"{trial.suggest_float(name, **x):.4g}")
    return values
