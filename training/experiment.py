"""From names and gin settings to a trainer, as `sestet train` builds it."""

import contextlib
import dataclasses
import importlib
import inspect
import pathlib
import random
import re
from collections.abc import Callable, Mapping, Sequence
from os.path import realpath
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf

from sestet import agents, envs
from sestet.data.logged.logged_data import LoggedData
from sestet.data.logged.table import Table
from sestet.envs.base import Environment
from sestet.envs.loading import lookup
from sestet.training.configuration import config, gin_files, presets
from sestet.training.configuration.bindings import Binding, Held
from sestet.training.logged.loading import load_data
from sestet.training.policies.teams import Teams
from sestet.training.runs import restoring, trust
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.runs.run_record import require_same
from sestet.training.trainer import Trainer
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError, suggest
from sestet.utils.settings import Count, Flag, Positive, Whole, check, refuse, require

_WARM_START = ("best", "encoder_only", "freeze_normalizer")


@gin.configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """The settings of `sestet train` that presets choose and flags override.

    Attributes:
        steps: Environment steps in all; or with `data`, updates.
        seed: The one seed.
        num_envs: For each worker; by default 1 if the agent has a setting
            `replay`, and otherwise 8.
        backend: As for `envs.load`.
        device: Where the agent is built, such as "CPU" or "GPU:1".
        preset: Whether a new run takes a preset.
        start_from: A run whose weights a new one starts from.
        best: As for `training.warm_start`.
        encoder_only: Likewise.
        freeze_normalizer: Likewise.
        data: Logs to learn from, as for `training.load_data`.
        demonstrations: Logs to learn from beside the environment, likewise.
        team_agents: By a team's name, an agent for it in place of the run's.
    """

    steps: int = 100_000
    seed: Whole = 0
    num_envs: Count | None = None
    backend: str = "auto"
    device: str | None = None
    preset: Flag = True
    start_from: str | None = None
    best: Flag = False
    encoder_only: Flag = False
    freeze_normalizer: Flag = False
    data: str | None = None
    demonstrations: str | None = None
    team_agents: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        require(Positive, self, steps=self.steps)
        check(self)
        wanted = self.team_agents or {}
        if not (
            isinstance(wanted, Mapping)
            and all(isinstance(x, str) for x in wanted.values())
        ):
            refuse(self, "team_agents", 'a dict such as {"speaker": "dqn"}')
        for name in _WARM_START:
            if getattr(self, name) and self.start_from is None:
                raise SestetError(f"--{name} needs --start_from, a run to start from.")


class Configuration(NamedTuple):
    """The name of the preset that applies, if any, and the user's own bindings."""

    preset: str | None
    given: list[Binding]


def built_in_agents() -> dict[str, type]:
    """The agents that Sestet ships, by name."""
    found = {name: getattr(agents, name) for name in agents.__all__}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, type)
        and issubclass(value, agents.Agent)
        and not inspect.isabstract(value)
    }


def find_agent(name: str) -> Any:
    """The class for an agent's name in any case, or for "module:Class"."""
    if ":" in name:
        module, _, attribute = name.partition(":")
        try:
            found = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, ValueError) as error:
            raise SestetError(f"Cannot load the agent {name!r}: {error}.") from error
        if not (isinstance(found, type) and issubclass(found, agents.Agent)):
            raise SestetError(f"{name} is not a subclass of agents.Agent.")
        return found
    known = built_in_agents()
    for own, agent_class in known.items():
        if own.upper() == name.upper():
            return agent_class
    raise SestetError(
        f"Unknown agent {name!r}.{suggest(name, known)} Choose from {', '.join(known)}."
    )


def _is_new(run_dir: pathlib.Path | None) -> bool:
    return run_dir is None or not RunDirectory(run_dir).exists()


def _settings() -> Run:
    with config.plain_errors():
        return Run()


def _takes_a_preset(run_dir: pathlib.Path | None) -> bool:
    return _settings().preset and _is_new(run_dir)


def _named_preset(agent: str, env_name: str | None) -> pathlib.Path | None:
    """The preset that can be chosen before the environment is loaded."""
    if _settings().data is not None or env_name is None:
        return presets.for_logs(agent)
    return presets.for_environment(agent, env_name)


def _require_same_start(run_dir: Any, began: Run, now: Run) -> None:
    """Rejects warm-start settings that differ from those an existing run began with."""
    for name in ("start_from", *_WARM_START):
        old, new = getattr(began, name), getattr(now, name)
        are_paths = isinstance(old, str) and isinstance(new, str)
        if old != new and not (are_paths and realpath(old) == realpath(new)):
            raise SestetError(
                f"{run_dir} exists, and began with --{name} {old!r}, not {new!r}. "
                "Leave the flag out to resume it, or choose another run directory."
            )


def _take_hidden_sizes(agent_class: type) -> None:
    """Defaults `hidden_sizes` to those of the run that this run starts from."""
    settings = _settings()
    if settings.start_from is None or settings.encoder_only:
        return
    saved = RunDirectory(settings.start_from).read()["experiment"]
    others = {k: find_agent(x) for k, x in (settings.team_agents or {}).items()}
    for team in saved.get("agent.teams", [None]):
        own = others.get(team, agent_class)
        scope, key = (f"{team}/", f"agent.team_{team}") if team else ("", "agent")
        name, sizes = f"{own.__name__}.hidden_sizes", saved.get(f"{key}.hidden_sizes")
        if (
            sizes is not None
            and own in built_in_agents().values()
            and "hidden_sizes" in inspect.signature(own).parameters
            and all(config.bound(x) is None for x in (name, scope + name))
        ):
            config.bind(scope + name, tuple(sizes))


def _reach_teams(saved: Sequence[Binding], teams: Sequence[str]) -> bool:
    """Copies new unscoped settings into each team's scope. Returns whether it did.

    A run saves every setting in its team's scope, which would shadow the unscoped ones.
    """
    scoped = {(x.scope, x.owner, x.setting) for x in saved}
    new = [x for x in Held().bindings if not x.scope and x not in saved]
    texts = [
        f"{team}/{x.text}"
        for x in new
        for team in teams
        if (team, x.owner, x.setting) in scoped
    ]
    gin.parse_config(texts)
    return bool(texts)


def configure(
    agent_name: str,
    env_name: str | None,
    run_dir: pathlib.Path | None,
    paths: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    overrides: dict[str, Any] | None = None,
) -> Configuration:
    """Configures gin: the user's settings over a run's saved ones, or over a preset.

    Args:
        agent_name: As for `find_agent`.
        env_name: As for `envs.load`.
        run_dir: The run to resume, if it exists.
        paths: gin files, applied in order.
        gin_params: Bindings, applied after the files.
        overrides: Values by gin name, applied last; None leaves one as it is.
    """
    agent_class = find_agent(agent_name)
    agent, preset, began = agent_class.__name__, None, None
    if env_name:
        lookup.import_all_of(env_name)
    if run_dir and not _is_new(run_dir):
        run = RunDirectory(run_dir)
        saved = run.read()["experiment"]
        named = {} if "agent.teams" in saved else {"agent": agent}
        require_same(run, saved, saved | named | {"environment": env_name})
        gin_files.parse(trust.Inspection(run).checked_config(), str(run.config_path))
        began = _settings()
        # These apply to one launch or one machine, so a resumed run drops them.
        config.bind("Trainer.eager", False)
        config.bind("Trainer.allow_changes", False)
        config.bind("Trainer.publish_to", None)
        config.bind("Run.device", None)
        # The run directory has its own copy of the demonstrations.
        config.bind("Run.demonstrations", None)
        config.bind("Trainer.demonstrations", None)
        for name in ("seed", "num_envs", "backend"):
            if saved[name] is not None:
                config.bind(f"Run.{name}", saved[name])
    seed_before, before = config.bound(f"{agent}.seed"), Held().bindings
    gin_files.parse_all(paths, gin_params)
    if began is not None and _reach_teams(before, saved.get("agent.teams", ())):
        gin_files.parse_all(paths, gin_params)  # Let team-scoped settings win again.
    for name, value in (overrides or {}).items():
        if value is not None:
            config.bind(name, value)
    config.require_sense(agent_class, seed_before)
    if began is not None:
        _require_same_start(run_dir, began, _settings())
    given = [x for x in Held().bindings if x not in before]
    if began is None:
        _take_hidden_sizes(agent_class)
    if _takes_a_preset(run_dir) and (preset := _named_preset(agent, env_name)):
        presets.apply(preset)
    presets.fit_schedules(_settings().steps)
    return Configuration(preset.name if preset else None, given)


def default_run_dir(
    agent_name: str,
    env_name: str | None,
    seed: int | str | None,
    data: str | None = None,
) -> pathlib.Path:
    task = pathlib.Path(data).name.partition(".")[0] if data else env_name
    name = f"{agent_name.lower()}-{task}-{seed or 0}"
    return pathlib.Path("runs", re.sub(r"[^\w.-]", "_", name))


def _seed_python(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _has_begun(run_dir: pathlib.Path | None) -> bool:
    return run_dir is not None and bool(RunDirectory(run_dir).checkpoints.steps())


def _load(
    agent_class: type, env_name: str, run_dir: pathlib.Path | None, note: Any
) -> Environment:
    """Loads the training environment, and applies any preset for its kind of task."""
    settings, name = _settings(), agent_class.__name__
    usual = 1 if "replay" in inspect.signature(agent_class).parameters else 8
    env = envs.load(env_name, settings.num_envs or usual, settings.backend)
    with contextlib.ExitStack() as stack:
        stack.enter_context(env)
        unnamed = _takes_a_preset(run_dir) and not _named_preset(name, env_name)
        if unnamed and (preset := presets.for_kind(name, env)):
            note(preset.name)
            presets.apply(preset)
            presets.fit_schedules(settings.steps)
            if (wanted := _settings().num_envs or usual) != env.num_envs:
                return envs.load(env_name, wanted, settings.backend)
        stack.pop_all()
    return env


def _read(
    settings: Run, agent_class: type, env: Environment | None, run_dir: Any
) -> LoggedData:
    """Loads a run's data. With `start_from`, that run's schema is extended to fit.

    The scales are updated too, if the agent can convert its weights exactly.
    """
    like = env
    if env is None and _has_begun(run_dir):
        like = run_dir
    elif env is None and not settings.encoder_only:
        like = settings.start_from  # type: ignore[assignment]
    with config.plain_errors():
        table = Table(settings.data)
    return load_data(table, like, rescale=hasattr(agent_class, "carry_over"))


def _build(agent_class: type, source: Any, settings: Run) -> agents.Agent:
    """The run's agent; for several teams, one for each."""
    roster, others = getattr(source, "roster", None), settings.team_agents or {}
    if roster is not None and len(roster.teams) > 1:
        classes = dict.fromkeys(roster.teams, agent_class)
        classes |= {team: find_agent(name) for team, name in others.items()}
        return Teams.of(source, classes, settings.seed)
    if others:
        raise SestetError("Run.team_agents needs an environment with several teams.")
    takes = inspect.signature(agent_class).parameters
    seed = {"seed": settings.seed} if "seed" in takes else {}
    return agent_class(source.observation_spec, source.action_spec, **seed)


def make_trainer(
    agent_name: str,
    env_name: str | None,
    run_dir: pathlib.Path | None,
    strategy: tf.distribute.Strategy | None = None,
    note_preset: Callable[[str], Any] = str,
    before_building: Callable[[type, Environment], Any] | None = None,
    given: Sequence[Binding] = (),
) -> tuple[Trainer, int]:
    """The trainer that gin describes, and the steps to train for. See `closing`.

    The kind of task is known only once the environment is loaded, so this applies any
    preset for that kind, and calls `note_preset` with its name. `before_building` gets
    the agent's class and the training environment, before Sestet has run any op. The
    run records the `given` bindings, whichever code calls their configurables.
    """
    agent_class, settings = find_agent(agent_name), _settings()
    # Seed the user's own networks. Keras's initialisers use Python's `random`.
    tf.random.set_seed(settings.seed)
    _seed_python(settings.seed)
    device = devices.find(settings.device) if settings.device is not None else None
    with contextlib.ExitStack() as stack, devices.scope(device):
        source: Any
        more: dict[str, Any]
        env, more = None, {"configurables": [x.configurable for x in given]}
        if settings.demonstrations is not None:
            more["demonstrations"] = settings.demonstrations
        if settings.data is not None:
            if env_name:
                env = envs.load(env_name, settings.num_envs or 10, settings.backend)
                more["eval_env"] = stack.enter_context(env)
            source = _read(settings, agent_class, env, run_dir)
        elif env_name:
            source = _load(agent_class, env_name, run_dir, note_preset)
            stack.enter_context(source)
            if before_building:
                before_building(agent_class, source)
        else:
            raise SestetError("Give an environment to train on, or logged data.")
        with config.plain_errors():
            agent = _build(agent_class, source, settings)
            if settings.start_from is not None and not _has_begun(run_dir):
                options = {name: getattr(settings, name) for name in _WARM_START}
                restoring.warm_start(agent, settings.start_from, **options)
            trainer = Trainer(
                agent, source, run_dir, seed=settings.seed, strategy=strategy, **more
            )
        stack.pop_all()
    if index := agent.reducer.index:
        # Environments that use the global generators must differ between workers.
        _seed_python(int(np.random.default_rng([settings.seed, index]).integers(2**63)))
    return trainer, settings.steps


def closing(trainer: Trainer) -> contextlib.AbstractContextManager:
    """Closes the environment that `make_trainer` has loaded."""
    env = trainer.env if isinstance(trainer.env, Environment) else trainer.eval_env
    return env if isinstance(env, Environment) else contextlib.nullcontext()
