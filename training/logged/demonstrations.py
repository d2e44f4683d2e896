"""A run's demonstrations: reading them, checking them, and keeping a copy."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import logged_data, recordings, sampler
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.store import Rows
from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.roster import require_one_player
from sestet.training.compiling.compilation import Mode
from sestet.training.logged import loading, sources
from sestet.training.logged.offline_runners import for_data
from sestet.training.runs import destinations, files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils import masks, nests, privileged, seeds
from sestet.utils.distribute import replicas
from sestet.utils.errors import SestetError
from sestet.utils.terminal import printable

KEY = "demonstrations"
"""The key of their checksum in a run's record, and the folder of the run's copy."""


def load(
    source: Any, agent: Agent, env: Environment | None, run_dir: files.PathLike | None
) -> LoggedData | None:
    """Loads the demonstrations in `source`; with None, those of a resumed run.

    The agent is told to expect them.
    """
    if source is None and (source := _kept(run_dir)) is None:
        return None
    if env is None:
        raise SestetError(
            "Demonstrations are for training in an environment. For offline RL, add "
            "them to the logged data."
        )
    require_one_player(env, "a demonstration")
    _require_a_use(agent)
    try:
        data = _read(source, agent, env)
        _require_fit(data, agent, env)
        rules = env.outcome_rules if isinstance(env, HostEnvironment) else None
        return _transitions_of(data, bool(rules and rules.clips_rewards))
    except SestetError as error:
        hint = ""
        if agent.has_privileged and privileged.KEY in str(error):
            hint = (
                " Critics need `privileged` in replayed transitions; PPO can do "
                "without it."
            )
        raise SestetError(f"Cannot use the demonstrations. {error}{hint}") from None


def _kept(run_dir: files.PathLike | None) -> LoggedData | None:
    run = None if run_dir is None else RunDirectory(run_dir)
    if not (run and run.exists() and KEY in run.read()["experiment"]):
        return None
    if not (folder := run.path / KEY).is_dir():
        raise SestetError(
            f"{run.path} was trained with demonstrations, and has lost its copy of "
            "them. Give them again, with --demonstrations or Trainer.demonstrations."
        )
    return recordings.read(str(folder), [folder], None)


def keep(data: LoggedData | None, run: RunDirectory) -> None:
    """Copies the demonstrations into the run directory, unless it has them."""
    if data and not (folder := run.path / KEY).is_dir():
        env_name = run.read()["experiment"]["environment"]
        with destinations.publishing(folder) as fresh:
            recordings.write(fresh, _chunks(data), data.contents.specs, env_name)


def describe(data: LoggedData) -> str:
    """A phrase for the message that is printed when a run starts."""
    return f"with {data.rows:,} demonstrated steps from {printable(data.name)}"


def teach_once(data: LoggedData | None, agent: Agent, mode: Mode) -> None:
    """Before a new run's first step, trains a one-pass agent on the demonstrations."""
    if data and agent.data_request.one_pass:
        seed = seeds.make_seed(agent.seed)
        runner = replicas.outside(lambda: for_data(agent, data, seed, mode, 0.0, None))
        runner.advance(int(runner.last_step) // runner.stride)


def _require_a_use(agent: Agent) -> None:
    imitation, request = agent.expect_demonstrations(), agent.data_request
    why = None
    if request.needs_simulator:
        why = (
            "it learns from the results of its own searches, which demonstrations lack"
        )
    elif request.replay and tf.nest.flatten(request.extras_spec):
        why = "it learns from the extras of its own actions, which demonstrations lack"
    elif request.replay and request.replay.batch_size < 2:
        why = "they fill half of each batch, and ReplaySettings.batch_size is 1"
    elif not (request.replay or request.one_pass or imitation):
        why = (
            "it has no replay buffer, and its `expect_demonstrations` returns no "
            "blocks.Imitation"
        )
    if why:
        raise SestetError(f"{type(agent).__name__} cannot use demonstrations: {why}.")


def _read(source: Any, agent: Agent, env: Environment) -> LoggedData:
    request = agent.data_request
    # Only the policy learns from demonstrations, unless they go into a replay buffer.
    seen = agent.observation_spec if request.replay else agent.policy_observation_spec
    wanted = Specs(seen, agent.action_spec)
    if isinstance(source, LoggedData):
        return loading.load_data(source, like=wanted)
    if callable(source) or isinstance(source, Agent):
        raise SestetError(
            "Expected logged data, not a policy. Record it first, with "
            "training.record(policy, env, folder, episodes=10), and give the folder."
        )
    names = sorted({*env.signal_names, *request.signals})
    return sources.read(source, wanted, None, names)


def _require_fit(data: LoggedData, agent: Agent, env: Environment) -> None:
    contents, request = data.contents, agent.data_request
    if contents.foreign_action:
        raise SestetError(contents.foreign_action)
    if fault := _outside_bounds(data):
        # An environment may exceed its own bounds, so a recording only gets a warning.
        # In a table, the likely cause is columns in the wrong order.
        if contents.table:
            raise SestetError(f"{fault} Order the columns with Table.observation.")
        warnings.warn(
            f"The demonstrations may not be of this task. {fault}", stacklevel=2
        )
    values = request.needs_rewards and bool(request.replay or request.one_pass)
    if values:
        loading.require_rewards(data)
        loading.require_signals(data, request.signals)
    in_order = (values and not request.one_pass) or getattr(agent, "recurrent", False)
    if in_order and contents.store.is_one_step and env.max_episode_steps != 1:
        raise SestetError(
            f"{data.name} does not say where its episodes end, so each row would count "
            "as an episode. Add a column `episode`, or `terminated` and `truncated`."
        )
    if values and not request.one_pass and _loses_its_rewards(data):
        raise SestetError(
            f"{data.name} has its only rewards in the last rows of episodes that were "
            "cut off, which have no next observation and are left out. Mark those that "
            "reached their end as `terminated`, or add `next_` columns."
        )


def _loses_its_rewards(data: LoggedData) -> bool:
    """Whether rewards vary in the data, but not among its complete transitions."""
    store = data.contents.store
    kept, every = set[float](), set[float]()
    for rows in (store.read(*bounds) for bounds in store.ranges()):
        kept.update(np.unique(rows.steps.reward[rows.complete])[:2])
        every.update(np.unique(rows.steps.reward)[:2])
    return len(kept) == 1 < len(every)


def _outside_bounds(data: LoggedData) -> str | None:
    """A message about the first observation outside its spec's bounds, or None."""
    store, spec = data.contents.store, masks.without_mask(data.observation_spec)
    for start, stop in store.ranges():
        seen = masks.without_mask(store.read(start, stop).steps.observation)
        pairs = zip(nests.flatten_with_paths(spec), tf.nest.flatten(seen), strict=True)
        for (path, own), leaf in pairs:
            # A table may have rounded a value that is on a bound.
            slack = 1e-3 * np.abs(leaf.astype(np.float32)) + 1e-3
            outside = (leaf + slack < own.minimum) | (leaf - slack > own.maximum)
            if outside.any():
                row, *entry = first = np.argwhere(outside)[0].tolist()
                low, high = (
                    np.broadcast_to(x, own.shape)[tuple(entry)]
                    for x in (own.minimum, own.maximum)
                )
                return (
                    f"{data.name}, row {start + row + 1}: "
                    f"{nests.path_name('observation', path)}{entry or ''} is "
                    f"{leaf[tuple(first)]:g}, outside its bounds {low:g} to {high:g}."
                )
    return None


def _chunks(data: LoggedData, clip: bool = False) -> Iterator[Rows]:
    store = data.contents.store
    for start, stop in store.ranges():
        if len((rows := store.transitions(start, stop)).complete):
            if clip:
                steps = rows.steps._replace(reward=np.sign(rows.steps.reward))
                rows = rows._replace(steps=steps)
            yield rows


def _transitions_of(data: LoggedData, clip: bool) -> LoggedData:
    """Keeps only complete transitions, so that a copy of them has the same checksum.

    With `clip`, rewards become their signs, as the environment's do in training.
    """
    contents = data.contents
    if not any(True for _ in _chunks(data)):
        raise SestetError(sampler.NO_TRANSITIONS)
    return logged_data.gather(
        data.name,
        _chunks(data, clip),
        contents.specs,
        contents.notes,
        contents.marks[1:],
        fingerprint=contents.fingerprint,
        table=contents.table,
    )
