"""Loading a run into an agent: its full state, or its weights for a new run."""

import contextlib
import json
import pathlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

from sestet import networks
from sestet.agents.actor_critic_agent import ActorCriticAgent
from sestet.agents.base import Agent
from sestet.blocks import target
from sestet.data.logged.schema import Schema, schema_of
from sestet.training.runs import (
    data_record,
    files,
    last_cost,
    migrations,
    same_policy,
    transfer,
    variable_files,
)
from sestet.training.runs.experiment_record import (
    apply_settings,
    by_member,
    describe_specs,
)
from sestet.training.runs.run_directory import RunDirectory, load_saved
from sestet.utils import privileged, settings
from sestet.utils.errors import SestetError
from sestet.utils.variables import modules

BEST_WEIGHTS = "best_weights"


def _require_specs(
    agent: Agent, run: RunDirectory, *kinds: str, but: Container[str] = ()
) -> None:
    if not isinstance(agent, Agent):
        raise SestetError(f"Expected an agents.Agent, got {agent!r}.")
    saved, own = run.read()["experiment"], describe_specs(agent)
    for leaf in dict.fromkeys([*saved, *own]):
        is_compared = leaf.split("/")[0] in kinds and leaf not in but
        if is_compared and saved.get(leaf) != own.get(leaf):
            raise SestetError(
                f"{run.path} does not fit the agent: its {leaf} is "
                f"{saved.get(leaf, 'missing')}, not {own.get(leaf, 'missing')}."
            )


def _other_privileged(agent: Agent, run: RunDirectory) -> list[str]:
    """The `privileged` leaves that differ from the run's, if no policy sees them."""
    saved, own = run.read()["experiment"], describe_specs(agent)
    leaves = privileged.leaves_among([*saved, *own])
    saw = saved.get("agent.hide_privileged") is False and privileged.leaves_among(saved)
    if saw and agent.has_privileged:
        raise SestetError(
            f"{run.path} does not fit the agent: its policy sees `privileged`. Set "
            "hide_privileged=False to let the policy keep seeing that key, or distil "
            "it with training.DAgger."
        )
    if saw or privileged.is_in(agent.policy_observation_spec):
        return []
    return [leaf for leaf in leaves if saved.get(leaf) != own.get(leaf)]


def _other_schemas(agent: Agent, run: RunDirectory) -> tuple[Schema, Schema] | None:
    """The run's schema and the agent's, if both are for tables and they differ."""
    own = schema_of(agent.action_spec)
    saved = own and data_record.schema_of_run(run)
    return (saved, own) if saved and own and saved != own else None


def load(prefix: pathlib.Path, root: Any) -> None:
    with advising(prefix.parent):
        variable_files.load(prefix, root)


@contextlib.contextmanager
def advising(folder: pathlib.Path) -> Iterator[None]:
    """Says what to do if a checkpoint's variables are not those that were wanted."""
    try:
        yield
    except variable_files.MismatchError as error:
        raise SestetError(
            f"{folder} holds another experiment: {error}. Choose another run "
            "directory, or use the same networks and optimiser."
        ) from None


def restore(agent: Agent, run_dir: files.PathLike) -> int:
    """Loads a run's last checkpoint into an agent, and returns the checkpoint's step.

    The agent must have the same networks and optimiser as the trained agent.

    `run_dir` may also be the prefix of a `tf.train.Checkpoint` that you wrote with
    release 0.1.0. Then `agent` may be any module, or that whole `Checkpoint`, and the
    result is an agent's `steps`, or else 0.
    """
    if pathlib.Path(f"{run_dir}.index").is_file():
        load(migrations.own_checkpoint(pathlib.Path(run_dir), agent), agent)
        return int(agent.steps.numpy()) if isinstance(agent, Agent) else 0
    run = RunDirectory(run_dir)
    folder = run.last_checkpoint("agent.")
    _require_specs(agent, run, "observation", "action")
    if _other_schemas(agent, run):
        raise SestetError(
            f"{run.path} does not fit the agent: its labels or scales differ. Read the "
            "table with like=run_dir and Table.grow=False, or use warm_start."
        )
    migrations.adapt_agent(agent, run.read())
    load(folder / "agent", agent)
    data_record.INHERITED[agent] = data_record.entries(run)
    apply_settings(agent)
    if measured := run.last_cost(folder):
        last_cost.note(agent, measured.cost)
    return int(folder.name)


def _take_activation(agent: Agent, saved: Mapping[str, Any]) -> None:
    """Adopts the run's activation, which is ReLU if the run's agent had no choice."""
    if not isinstance(agent, ActorCriticAgent):
        return
    if "agent.activation" in saved:
        agent.settle_activation(saved["agent.activation"])
    elif saved.get("agent.actor", "none at all") is None and agent.actor is None:
        agent.settle_activation("relu")


def _require_same_algorithm(
    member: Agent, saved: Mapping[str, Any], run: RunDirectory
) -> None:
    if saved["agent"] != (name := type(member).__name__):
        raise SestetError(
            f"{run.path} does not fit the agent: with several teams, each team must "
            f"keep its algorithm, and {saved['agent']} would become {name}. Take the "
            "encoders alone with --encoder_only, or distil with training.DAgger."
        )


def _sizes_advice(agent: Agent, saved: Mapping[str, Any]) -> str:
    old, new = saved.get("agent.hidden_sizes"), getattr(agent, "hidden_sizes", None)
    if old is None or new is None or list(new) == old:
        return ""
    return f" The run has hidden_sizes={tuple(old)}."


def warm_start(
    agent: Agent,
    run_dir: files.PathLike,
    *,
    best: bool = False,
    encoder_only: bool = False,
    freeze_normalizer: bool = False,
) -> None:
    """Gives a new agent a run's weights. Its optimisers and schedules start afresh.

    The target networks become copies of those weights. The agent's other settings may
    differ from the run's. Its algorithm may differ too, if the run has its
    `warm_start_parts` and the agent then acts as the run did. Each other part, such as
    a critic, is loaded if it fits, and otherwise stays as it is. Either side may lack
    `privileged`. A table's columns, labels and actions are matched by name.

    Args:
        agent: An agent that has not been trained.
        run_dir: The run directory to take the weights from.
        best: Whether to take the weights of the best evaluation, not the last ones.
        encoder_only: Whether to take the encoder alone, with its statistics. The run
            may then be of another agent, and for other actions.
        freeze_normalizer: Whether to stop updating the observation statistics.
    """
    settings.require(settings.Flag, best=best, encoder_only=encoder_only)
    settings.require(settings.Flag, freeze_normalizer=freeze_normalizer)
    run = RunDirectory(run_dir)
    prefix = run.last_checkpoint("agent.") / "agent"
    _require_specs(agent, run)
    hidden = _other_privileged(agent, run)
    if not (schemas := _other_schemas(agent, run)):
        kinds = "observation", *["action"] * (not encoder_only)
        _require_specs(agent, run, *kinds, but=hidden)
    step = int(prefix.parent.name)
    if best:
        run.policy_path(best)  # Raises an error if there is no best policy.
        prefix = run.last_checkpoint("best_") / BEST_WEIGHTS
        progress = json.loads(prefix.with_name("progress.json").read_text("utf-8"))
        step = progress["best"]["step"]
    record = run.read()
    for member, own in by_member(agent, record):
        migrations.adapt_encoder(member, own)
        if not encoder_only:
            if member is not agent:
                _require_same_algorithm(member, own["experiment"], run)
            _take_activation(member, own["experiment"])
            migrations.adapt_norms(member, own)
    is_another = record["experiment"]["agent"] != type(agent).__name__ or bool(hidden)
    # Check that the agent acts as the run did, except if it acts on Q-values (it takes
    # only the first of several critics) or the schemas differ (so do the observations).
    takes_policy = "policy" in agent.warm_start_parts() and not encoder_only
    compares = is_another and takes_policy and not schemas
    policy = load_saved(run.policy_path(best)) if compares else None
    try:
        with same_policy.requiring(agent, policy):
            transfer.take_weights(agent, prefix, is_another, encoder_only, schemas)
    except SestetError as error:
        advice = "" if encoder_only else _sizes_advice(agent, record["experiment"])
        raise SestetError(
            f"{run.path} does not fit the agent: {error}.{advice}"
        ) from None
    apply_settings(agent, record, step)
    inherited = data_record.entries(run)
    # With only the encoder, the data has been seen, but no algorithm counts it as
    # learned.
    data_record.INHERITED[agent] = [
        x | {"agent": None} if encoder_only else x for x in inherited
    ]
    for part in modules.parts(agent):
        if isinstance(part, networks.Encoder | networks.Trunk) and freeze_normalizer:
            for normalizer in modules.parts(part):
                if isinstance(normalizer, networks.Normalizer):
                    normalizer.frozen.assign(True)
    target.catch_up(agent)
