"""Hierarchical RL by discovering intrinsic options (Zhang, Yu and Xu, 2021)."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import gin
import tensorflow as tf

from sestet import utils
from sestet.agents import hidio_windows
from sestet.agents.base import DataRequest, ReplaySettings, UpdateResult
from sestet.agents.hidio_discriminator import (
    SKILL_TYPES,
    Discriminator,
    discriminator_input,
)
from sestet.agents.hidio_views import ViewEncoder, scheduler_view, worker_view
from sestet.agents.network_agent import NetworkAgent
from sestet.agents.sac import SAC
from sestet.agents.schedules import Schedule
from sestet.agents.temperatures import EntropySettings
from sestet.networks.mlp import Network
from sestet.utils import nests, specs
from sestet.utils.checks import require
from sestet.utils.errors import SestetError, assert_none, raise_first, suggest
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.transition import Transition, transition_spec

_SHARED = (
    "learning_rate",
    "discount",
    "hidden_sizes",
    "max_gradient_norm",
    "normalize_observations",
    "replay",
)
_NETWORKS = ("recurrent", "actor", "critic")
_FIXED = {"observation_spec", "action_spec", "replay", "rollout_length", "burn_in"}


def _copy_optimizer(optimizer: Any) -> Any:
    if hasattr(optimizer, "from_config") and not isinstance(optimizer, type):
        return type(optimizer).from_config(optimizer.get_config())  # Keras
    return copy.deepcopy(optimizer)


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class HIDIO(NetworkAgent):
    """A scheduler picks skills for the task; a worker learns to make them distinct.

    Both are `SAC` agents. The worker's only reward is how well a discriminator can
    tell the skill from what the worker did. The settings of all agents apply to all
    three, each with its own copy of any network or optimiser given.

    Attributes:
        replay: How experience is kept and drawn.
        skill_size: The dimensions of a skill, each in [-1, 1]; or with
            `discrete_skills`, how many skills there are.
        discrete_skills: Whether a skill is an integer, from 0.
        skill_length: The steps K between two choices of the scheduler.
        skill_type: What the discriminator sees: "state", "state_difference",
            "state_action", "action", "action_difference", "state_concatenation" or
            "action_concatenation".
        uniform_skills: Draws skills uniformly, with no scheduler and no use of the
            task's reward.
        bootstrap_across_skills: Whether the worker's return goes on past a switch.
        actor: Hidden layers for the actors.
        discriminator: A whole network, from the input [N, F] to a vector, which is
            scored by squared error, or to a distribution, scored by log-probability.
        skill_encoder: True for a random network, or a module, from the skill and the
            steps left in it to the discriminator's target. It is never trained.
        scheduler_settings: Arguments of `SAC` for the scheduler alone.
        worker_settings: Likewise for the worker.
        skill_spec: The `utils.Spec` of a skill; not a setting.
    """

    learning_rate: Schedule = 1e-3
    max_gradient_norm: float | None = None
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    skill_size: int = 4
    discrete_skills: bool = False
    skill_length: int = 3
    skill_type: str = "state_action"
    uniform_skills: bool = False
    bootstrap_across_skills: bool = False
    actor: Network | None = None
    discriminator: Network | None = None
    skill_encoder: bool | Network = False
    scheduler_settings: Mapping[str, Any] | None = None
    worker_settings: Mapping[str, Any] | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "count", "skill_size", "skill_length")
        require(
            self, "flag", "discrete_skills", "uniform_skills", "bootstrap_across_skills"
        )
        self._require_instance("replay", ReplaySettings)
        if self.skill_type not in SKILL_TYPES:
            self._refuse("skill_type", f"one of {', '.join(SKILL_TYPES)}")
        self._require_modules("actor", "discriminator")
        if not isinstance(self.skill_encoder, bool | tf.Module):
            self._refuse("skill_encoder", "True, False or a Sonnet module")
        known = {field.name for field in dataclasses.fields(SAC)} - _FIXED
        for name in ("scheduler_settings", "worker_settings"):
            if not isinstance(getattr(self, name), Mapping | None):
                self._refuse(name, "a dict of SAC's arguments")
            for key in getattr(self, name) or ():
                if key not in known:
                    hint = "" if key in _FIXED else suggest(str(key), known)
                    raise SestetError(f"HIDIO.{name} cannot set {key!r}.{hint}")

    def _make_core(self) -> None:
        """This agent's own trunk is the discriminator's, which has no memory."""

    def _build(self, features: tf.Tensor) -> None:
        length, size = self.skill_length, self.skill_size
        self.skill_spec = (
            utils.Spec([], tf.int32, 0, size - 1, categorical=True)
            if self.discrete_skills
            else utils.Spec([size], tf.float32, -1, 1)
        )
        self._extras_spec = {
            "skill": self.skill_spec,
            "step": utils.Spec([], tf.int32, 0, length - 1, categorical=True),
        }
        # So many rows before a step show its skill's start and the previous action.
        self._history = max(length - 1, 1)

        # Networks are copied before anything has given them weights.
        given = {name: getattr(self, name) for name in _NETWORKS}
        copies = copy.deepcopy(given)
        self._scheduler = None
        if not self.uniform_skills:
            self._scheduler = self._make_sac(
                scheduler_view(self.observation_spec),
                self.skill_spec,
                {**copies, "seed": 3 * self.seed + 1, "burn_in": 0},
                {"sequence_length": 4} if self.recurrent else {},
                self.scheduler_settings,
            )
        self._worker = self._make_sac(
            worker_view(self.observation_spec, self._extras_spec),
            self.action_spec,
            {**given, "seed": 3 * self.seed + 2, "burn_in": self._history},
            {"entropy": EntropySettings(initial_temperature=0.01)},
            self.worker_settings,
        )
        self._discriminator = Discriminator(
            self.skill_spec,
            length,
            self.hidden_sizes,
            self.discriminator,
            self.skill_encoder,
        )
        row = transition_spec(
            self.observation_spec, self.action_spec, self._extras_spec
        )
        self._discriminate(specs.zeros(row, 1, 1), tf.zeros([1, 1], tf.int32))
        self._build_learner([self._discriminator.network])

    def _make_sac(
        self, observation_spec: Nest, action_spec: Nest, *layers: Mapping | None
    ) -> SAC:
        """A SAC with the shared settings, overridden by each of `layers` in turn."""
        settings = {name: getattr(self, name) for name in _SHARED}
        settings["encoder"] = copy.deepcopy(self.encoder)
        settings["optimizer"] = _copy_optimizer(self.optimizer)
        for layer in layers:
            settings.update(layer or {})
        if isinstance(settings["encoder"], tf.Module):
            settings["encoder"] = ViewEncoder(settings["encoder"])
        return SAC(observation_spec, action_spec, **settings)

    @property
    def data_request(self) -> DataRequest:
        length = self._worker.data_request.window_length + self.bootstrap_across_skills
        if self._scheduler is not None:
            skills = self._scheduler.data_request.window_length
            length = max(length, (skills + 1) * self.skill_length - 1)
        return DataRequest(
            rollout_length=self.rollout_length,
            window_length=length,
            extras_spec=specs.tensor_specs(self._extras_spec),
            replay=self.replay,
        )

    def initial_state(self, batch_size: Any) -> Nest:
        state = specs.zeros(self._extras_spec, batch_size)
        state["worker"] = self._worker.initial_state(batch_size)
        state["scheduler"] = (
            {} if self._scheduler is None else self._scheduler.initial_state(batch_size)
        )
        return state

    def _act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, Nest]:
        skill_seed, action_seed = utils.split_seed(seed)
        memory: Nest
        if self._scheduler is None:
            skill, memory = self._uniform_skill(state["skill"], skill_seed, greedy), {}
        else:
            skill, _, memory = self._scheduler.act(
                scheduler_view(observation), state["scheduler"], skill_seed, greedy
            )
        skill, memory = nests.select(
            tf.equal(state["step"], 0),
            (skill, memory),
            (state["skill"], state["scheduler"]),
        )
        state = {**state, "skill": skill, "scheduler": memory}
        return self._work(observation, state, action_seed, greedy)

    def _uniform_skill(self, like: tf.Tensor, seed: Seed, greedy: bool) -> tf.Tensor:
        if greedy:
            return tf.zeros_like(like)
        if self.discrete_skills:
            return utils.random_integers(seed, nests.shape_of(like), self.skill_size)
        return utils.random_uniform(seed, nests.shape_of(like), -1.0, 1.0)

    def _work(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, Nest]:
        """`act`, with the skill that `state` holds."""
        extras = {key: state[key] for key in self._extras_spec}
        action, _, memory = self._worker.act(
            worker_view(observation, extras), state["worker"], seed, greedy
        )
        step = (state["step"] + 1) % self.skill_length
        return action, extras, {**state, "step": step, "worker": memory}

    def step_with_skill(
        self, observation: Nest, state: Nest, skill: tf.Tensor
    ) -> tuple[Nest, Nest]:
        """The worker's greedy action and the next state, for skills [B] of your own."""
        skill = specs.conform(skill, self.skill_spec, 1, "skill")
        faults = specs.out_of_bounds(self.skill_spec, skill, "skill")
        if tf.executing_eagerly():
            raise_first(faults)
        assert_none(faults)
        observation, state = self._live(observation, state)
        action, _, state = self._work(observation, state | {"skill": skill}, 0, True)
        return action, state

    def extra_policy_functions(self) -> dict[str, tuple[Any, Nest]]:
        return {"step_with_skill": (self.step_with_skill, self.skill_spec)}

    def _value(self, observation: Nest, state: Nest) -> tf.Tensor:
        """The scheduler's estimate [B] of the return, were a skill to start now."""
        if self._scheduler is None:
            raise SestetError("With uniform_skills, HIDIO learns no value of the task.")
        return self._scheduler.value(scheduler_view(observation), state["scheduler"])

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self._conform(batch, weights, self._extras_spec)
        needed = self.data_request.window_length
        if (batch.reward.shape[0] or 0) < needed:
            raise SestetError(
                f"batch: expected windows of at least {needed} rows "
                f"(data_request.window_length), got {batch.reward.shape[0]}."
            )
        for agent in (self._worker, self._scheduler):
            if agent is not None:
                agent.reducer = self.reducer
                agent.steps.assign(self.steps)

        worker_seed, scheduler_seed = utils.split_seed(seed)
        reward, metrics = self._update_discriminator(batch, weights)
        parts = {
            "discriminator": UpdateResult(metrics),
            "worker": self._update_worker(batch, reward, state, worker_seed, weights),
        }
        if self._scheduler is not None:
            parts["scheduler"] = self._update_scheduler(
                self._scheduler, batch, state, scheduler_seed, weights
            )
        self._advance(nests.index(batch.observation, 0), self.replay.steps_per_update)
        metrics = {
            f"{part}_{name}": value
            for part, result in parts.items()
            for name, value in result.metrics.items()
        }
        metrics["loss"] = tf.add_n([part.metrics["loss"] for part in parts.values()])
        metrics["intrinsic_reward"] = tf.reduce_mean(reward)
        errors = [p.priorities for p in parts.values() if p.priorities is not None]
        return UpdateResult(metrics, tf.add_n(errors))

    def _discriminate(
        self, batch: Transition, rows: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The discriminator's loss at some rows [L, B], and its metrics."""
        inputs = discriminator_input(
            self.skill_type,
            self.skill_length,
            batch,
            rows,
            self._trunk.encoder,
            self._codec,
        )
        extras = nests.merge_time(nests.take_rows(batch.extras, rows))
        losses, metrics = self._discriminator(inputs, extras["skill"], extras["step"])
        return nests.split_time(losses, *nests.shape_of(rows)), metrics

    def _update_discriminator(
        self, batch: Transition, weights: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """Returns the intrinsic reward [L, B] of the worker's rows, and metrics."""
        rows = tf.range(self._history, self._worker.data_request.window_length)
        rows = rows[:, None] + tf.zeros_like(weights, tf.int32)

        def loss_function() -> tuple[tf.Tensor, tuple[tf.Tensor, Metrics]]:
            losses, metrics = self._discriminate(batch, rows)
            return tf.reduce_mean(losses * weights), (losses, metrics)

        metrics, (losses, more) = self._minimize(loss_function)
        return -losses / self.skill_size, metrics | more

    def _update_worker(
        self,
        batch: Transition,
        reward: tf.Tensor,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor,
    ) -> UpdateResult:
        after = hidio_windows.following_skills(batch, self.skill_length)
        batch, after = nests.index(
            (batch, after), slice(self._worker.data_request.window_length)
        )
        batch = batch._replace(
            observation=worker_view(batch.observation, batch.extras),
            reward=tf.pad(reward, [[self._history, 0], [0, 0]]),
            next_observation=worker_view(batch.next_observation, after),
        )
        # A discount of 0 ends the return and, unlike a termination, keeps the memory.
        goes_on = (after["step"] > 0) | self.bootstrap_across_skills
        discounts = self._worker.discount * tf.cast(goes_on, tf.float32)
        return self._worker.update(batch, state["worker"], seed, weights, discounts)

    def _update_scheduler(
        self,
        scheduler: SAC,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor,
    ) -> UpdateResult:
        start_seed, seed = utils.split_seed(seed)
        start = hidio_windows.draw_start(batch, self.skill_length, start_seed)
        skills, discounts = hidio_windows.skill_transitions(
            batch,
            start.row,
            scheduler.data_request.window_length,
            self.skill_length,
            scheduler.discount,
        )
        skills = skills._replace(
            observation=scheduler_view(skills.observation),
            next_observation=scheduler_view(skills.next_observation),
        )
        # Up to that start, only an episode's end can have changed the memory.
        memory = scheduler.reset_state(state["scheduler"], start.new_episode)
        return scheduler.update(skills, memory, seed, weights * start.weight, discounts)
