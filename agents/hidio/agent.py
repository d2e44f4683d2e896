"""HIDIO's scheduler, worker and discriminator, and how they learn together."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, utils
from sestet.agents import SAC, DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, SestetError, Transition, nests, settings

from . import levels, views, windows
from .discriminator import Discriminator, discriminator_input

_SKILL_DRAWS = 64
_NETWORKS = ("recurrent", "actor", "critic")


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class HIDIO(NetworkAgent):
    """A scheduler picks skills for the task; a worker learns to make them distinct.

    Both are `SAC` agents. The worker's only reward is how well a discriminator can tell
    the skill from what the worker did. The common settings apply to all three parts,
    and each part copies any network or optimiser that you give.

    Attributes:
        replay: How the replay buffer stores and samples experience.
        normalize_rewards: Whether the scheduler divides rewards by their running scale.
        skill_size: The dimensions of a skill, each in [-1, 1]; or with
            `discrete_skills`, how many skills there are.
        discrete_skills: Whether a skill is an integer, from 0.
        skill_length: The environment steps K between two choices of a skill.
        skill_type: What the discriminator sees: "state", "state_difference",
            "state_action", "action", "action_difference", "state_concatenation" or
            "action_concatenation".
        uniform_skills: Draws skills uniformly, with no scheduler and no use of the
            task's reward.
        bootstrap_across_skills: Whether the worker's return continues into a new skill.
        actor: Hidden layers for the actors.
        discriminator: A whole network, from the input [N, F] to a vector, which is
            scored by squared error, or to a distribution, scored by log-probability.
        skill_encoder: True for a random network, or a module, from the skill and the
            steps left in it to the discriminator's target. It is never trained.
        scheduler_settings: Arguments of `SAC` for the scheduler alone.
        worker_settings: Arguments of `SAC` for the worker alone.
        skill_spec: The `utils.Spec` of a skill; not a setting.
    """

    takes_privileged = True

    learning_rate: settings.Schedule = 1e-3
    max_gradient_norm: settings.Positive | None = None
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    normalize_rewards: settings.Flag = False
    skill_size: settings.Size = 4
    discrete_skills: settings.Flag = False
    skill_length: settings.Size = 3
    skill_type: str = "state_action"
    uniform_skills: settings.Flag = False
    bootstrap_across_skills: settings.Flag = False
    actor: settings.Network | None = None
    discriminator: settings.Network | None = None
    skill_encoder: Any = False
    scheduler_settings: Mapping[str, Any] | None = None
    worker_settings: Mapping[str, Any] | None = None

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        """Builds the discriminator's trunk, which is not recurrent."""
        return super().make_trunk(core=None, **changes)

    def make_value_trunk(self) -> None:
        """None, since the scheduler and the worker each have their own."""

    def _scheduler_view(self, observation: Nest) -> Nest:
        return views.scheduler_view(observation, self.has_privileged)

    def _worker_view(self, observation: Nest, holder: Nest) -> Nest:
        skill_and_step = {key: holder[key] for key in self._extras_spec}
        return views.worker_view(observation, skill_and_step, self.has_privileged)

    def build(self) -> None:
        levels.check_settings(self)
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
        # The earlier time steps that a window needs, to include the start of a step's
        # skill and the previous action.
        self._history = max(length - 1, 1)

        # Clone the user's networks before they are built.
        given = {name: getattr(self, name) for name in _NETWORKS}
        copies = networks.clone(given)
        self.scheduler: SAC | None = None
        if not self.uniform_skills:
            self.scheduler = levels.make_sac(
                self,
                self._scheduler_view(self.observation_spec),
                self.skill_spec,
                {**copies, "seed": 3 * self.seed + 1, "burn_in": 0},
                {"sequence_length": 4} if self.recurrent else {},
                {"normalize_rewards": True} if self.normalize_rewards else {},
                self.scheduler_settings,
            )
        self.worker = levels.make_sac(
            self,
            self._worker_view(self.observation_spec, self._extras_spec),
            self.action_spec,
            {**given, "seed": 3 * self.seed + 2, "burn_in": self._history},
            {"entropy": blocks.EntropySettings(initial_temperature=0.01)},
            self.worker_settings,
        )
        self.guesser = Discriminator(
            self.skill_spec,
            length,
            self.hidden_sizes,
            self.discriminator,
            self.skill_encoder,
        )
        seen, flag = self.observation_spec, utils.Spec([], tf.bool)
        row = Transition(
            seen, self.action_spec, utils.Spec([]), flag, flag, seen, self._extras_spec
        )
        self._discriminate(utils.zeros(row, 1, 1), tf.zeros([1, 1], tf.int32))
        self.learner = self.make_optimizer(self.trunk, self.guesser.network)

    @property
    def data_request(self) -> DataRequest:
        length = self.worker.data_request.window_length + self.bootstrap_across_skills
        if self.scheduler is not None:
            skills = self.scheduler.data_request.window_length
            length = max(length, (skills + 1) * self.skill_length - 1)
        extras = {
            k: tf.TensorSpec(x.shape, x.dtype) for k, x in self._extras_spec.items()
        }
        return self.request(
            window_length=length, extras_spec=extras, replay=self.replay
        )

    def initial_state(self, batch_size: Any) -> Nest:
        state = utils.zeros(self._extras_spec, batch_size)
        state["worker"] = self.worker.initial_state(batch_size)
        state["scheduler"] = (
            {} if self.scheduler is None else self.scheduler.initial_state(batch_size)
        )
        return state

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        # The scheduler and the worker hide `privileged` from their own policies.
        seen, state = self.check_step(observation, state)
        observation = observation if self.has_privileged else seen
        skill_seed, action_seed = utils.split_seed(seed)
        state = self._schedule(observation, state, skill_seed, greedy)
        return self._work(observation, state, action_seed, greedy)

    def log_prob(self, observation: Nest, state: Nest, action: Nest) -> tf.Tensor:
        """Exact during a skill; at a skill's start, a mean over sampled skills."""
        observation, state = self.check_step(observation, state)
        action = utils.conform(action, self.action_spec, 1, "action")
        observation, state, action = tf.nest.map_structure(
            lambda x: tf.repeat(x, _SKILL_DRAWS, 0), (observation, state, action)
        )
        state = self._schedule(observation, state, 0, greedy=False)
        view = self._worker_view(observation, state)
        logs = self.worker.log_prob(view, state["worker"], action)
        logs = tf.reduce_logsumexp(tf.reshape(logs, [-1, _SKILL_DRAWS]), 1)
        return logs - math.log(_SKILL_DRAWS)

    def action_distribution(self, observation: Nest, state: Nest) -> Nest:
        """The worker's distribution, for the current or else the greedy skill."""
        observation, state = self.check_step(observation, state)
        state = self._schedule(observation, state, 0, greedy=True)
        view = self._worker_view(observation, state)
        return self.worker.action_distribution(view, state["worker"])

    def action_values(
        self, observation: Nest, state: Nest, action: Nest = None
    ) -> tf.Tensor:
        raise SestetError(
            "HIDIO learns the values of skills, and has no Q-values of actions."
        )

    def _schedule(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool
    ) -> Nest:
        """The state with a new skill wherever one is due."""
        memory: Nest
        if self.scheduler is None:
            skill, memory = self._uniform_skill(state["skill"], seed, greedy), {}
        else:
            skill, _, memory = self.scheduler.act(
                self._scheduler_view(observation), state["scheduler"], seed, greedy
            )
        skill, memory = nests.select(
            tf.equal(state["step"], 0),
            (skill, memory),
            (state["skill"], state["scheduler"]),
        )
        return {**state, "skill": skill, "scheduler": memory}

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
        action, _, memory = self.worker.act(
            self._worker_view(observation, extras), state["worker"], seed, greedy
        )
        step = (state["step"] + 1) % self.skill_length
        return action, extras, {**state, "step": step, "worker": memory}

    def step_with_skill(
        self, observation: Nest, state: Nest, skill: tf.Tensor
    ) -> tuple[Nest, Nest]:
        """The worker's greedy action and the next state, for skills [B] of your own."""
        skill = utils.conform(skill, self.skill_spec, 1, "skill")
        low, high = self.skill_spec.minimum, self.skill_spec.maximum
        inside = tf.reduce_all((skill >= low) & (skill <= high))
        complaint = f"skill is outside {self.skill_spec}"
        if tf.executing_eagerly() and not inside:
            raise SestetError(f"{complaint}.")
        tf.debugging.Assert(inside, [complaint])
        observation, state = self.check_step(observation, state)
        action, _, state = self._work(observation, state | {"skill": skill}, 0, True)
        return action, state

    def extra_policy_functions(self) -> dict[str, tuple[Any, Nest]]:
        own = {"step_with_skill": (self.step_with_skill, self.skill_spec)}
        return super().extra_policy_functions() | own

    def value(self, observation: Nest, state: Nest) -> tf.Tensor:
        """The scheduler's estimate [B] of the return, if a skill started now."""
        if self.scheduler is None:
            raise SestetError("With uniform_skills, HIDIO learns no value of the task.")
        seen, state = self.check_step(observation, state, acting=False)
        view = self._scheduler_view(observation if self.has_privileged else seen)
        return self.scheduler.value(view, state["scheduler"])

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        needed = self.data_request.window_length
        if (batch.reward.shape[0] or 0) < needed:
            raise SestetError(
                f"batch: expected windows of at least {needed} time steps "
                f"(data_request.window_length), got {batch.reward.shape[0]}."
            )
        for agent in (self.worker, self.scheduler):
            if agent is not None:
                agent.reducer = self.reducer
                agent.steps.assign(self.steps)

        worker_seed, scheduler_seed = utils.split_seed(seed)
        reward, metrics = self._update_discriminator(batch, weights, seed)
        parts = {
            "discriminator": UpdateResult(metrics),
            "worker": self._update_worker(batch, reward, state, worker_seed, weights),
        }
        if self.scheduler is not None:
            parts["scheduler"] = self._update_scheduler(
                self.scheduler, batch, state, scheduler_seed, weights
            )
        self.advance(batch)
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
        self, batch: Transition, rows: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, Metrics]:
        """The discriminator's losses at the time indices `rows` [L, B], and metrics."""
        inputs = discriminator_input(
            self.skill_type,
            self.skill_length,
            batch,
            rows,
            lambda observation: self.trunk(observation, {}, training)[0],
            self.codec,
        )
        extras = nests.merge_time(nests.take_rows(batch.extras, rows))
        losses, metrics = self.guesser(
            inputs, extras["skill"], extras["step"], training
        )
        return nests.split_time(losses, *nests.shape_of(rows)), metrics

    def _update_discriminator(
        self, batch: Transition, weights: tf.Tensor, seed: Seed
    ) -> tuple[tf.Tensor, Metrics]:
        """Returns the intrinsic reward [L, B] of the worker's steps, and metrics."""
        rows = tf.range(self._history, self.worker.data_request.window_length)
        rows = rows[:, None] + tf.zeros_like(weights, tf.int32)

        def loss() -> tuple[tf.Tensor, Metrics, tf.Tensor]:
            losses, metrics = self._discriminate(batch, rows, training=True)
            return tf.reduce_mean(losses * weights), metrics, losses

        metrics, losses = self.learner.minimize(loss, seed)
        return -losses / self.skill_size, metrics

    def _update_worker(
        self,
        batch: Transition,
        reward: tf.Tensor,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor,
    ) -> UpdateResult:
        after = windows.following_skills(batch, self.skill_length)
        batch, after = nests.index(
            (batch, after), slice(self.worker.data_request.window_length)
        )
        batch = batch._replace(
            observation=self._worker_view(batch.observation, batch.extras),
            reward=tf.pad(reward, [[self._history, 0], [0, 0]]),
            next_observation=self._worker_view(batch.next_observation, after),
        )
        # A discount of 0 ends the return. Unlike a termination, it does not reset the
        # recurrent state.
        goes_on = (after["step"] > 0) | self.bootstrap_across_skills
        discounts = self.worker.discount * tf.cast(goes_on, tf.float32)
        return self.worker.update(batch, state["worker"], seed, weights, discounts)

    def _update_scheduler(
        self,
        scheduler: SAC,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor,
    ) -> UpdateResult:
        start_seed, seed = utils.split_seed(seed)
        start = windows.draw_start(batch, self.skill_length, start_seed)
        skills, discounts = windows.skill_transitions(
            batch,
            start.row,
            scheduler.data_request.window_length,
            self.skill_length,
            scheduler.discount,
        )
        skills = skills._replace(
            observation=self._scheduler_view(skills.observation),
            next_observation=self._scheduler_view(skills.next_observation),
        )
        # The scheduler does not act between the window's first step and `start`, so
        # only an episode's end can have changed its recurrent state.
        memory = scheduler.reset_state(state["scheduler"], start.new_episode)
        return scheduler.update(skills, memory, seed, weights * start.weight, discounts)
