"""Distilling a policy into one that sees less: DAgger (Ross et al., 2011)."""

import dataclasses
import os
from typing import Any

import gin
import tensorflow as tf

from sestet import agents, blocks
from sestet.data.logged.logged_data import Specs
from sestet.networks import trunk
from sestet.training.evaluation import scoring
from sestet.training.policies import policy_specs
from sestet.training.runs.run_directory import load_policy
from sestet.utils import privileged, settings, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed


class Teacher:
    """Holds a policy so that its weights are neither trained nor saved."""

    def __init__(self, policy: Any) -> None:
        self.policy: Any = policy.policy if isinstance(policy, Teacher) else policy


@gin.configurable(module="sestet.training")
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DAgger(agents.BC):
    """A student that acts by itself, and clones a teacher's actions in its states.

    The student never sees an observation's `privileged`. The teacher does, if it was
    trained with `hide_privileged=False`. Other settings are those of `agents.BC`.

    Attributes:
        teacher: A run directory, an export or its folder, an agent or a frozen copy.
            Its greedy actions are the labels. Its policy state follows the student's
            episodes.
    """

    __slots__ = ("_teaching",)
    takes_privileged = True

    teacher: Any = None

    def __post_init__(self) -> None:
        if self.teacher is None:
            settings.refuse(self, "teacher", "a run directory or a policy")
        if isinstance(self.teacher, str | os.PathLike):
            self.teacher = os.fspath(self.teacher)
            policy = _load(self.teacher)
        else:
            self.teacher = Teacher(self.teacher)
            policy = self.teacher.policy
        if getattr(self.replay, "hindsight", None):
            wanted = "without hindsight, since its labels are for the original goals"
            settings.refuse(self, "replay", wanted)
        self._teaching = scoring.behaviour_of(policy, sample=False)
        super().__post_init__()
        own = Specs(self.observation_spec, self.action_spec)
        policy_specs.require_specs(policy, own, "DAgger.teacher: the student's task")

    def make_value_trunk(self) -> None:
        """None, since the student has no critic."""

    @property
    def data_request(self) -> agents.DataRequest:
        return dataclasses.replace(
            super().data_request,
            extras_spec=specs.tensor_specs(self.action_spec),
            why_not_logged="its teacher labels the student's own episodes. Use BC",
        )

    def initial_state(self, batch_size: Any) -> Nest:
        memory = self._teaching.initial_state(batch_size)
        # An export's state has no static batch size, which a traced loop needs.
        if isinstance(batch_size, int):
            memory = _sized(memory, batch_size)
        return super().initial_state(batch_size) | {privileged.KEY: memory}

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        """The student's action, with the teacher's action as the extras."""
        observation = specs.conform(
            observation, self.observation_spec, 1, "observation"
        )
        action, _, state = super().act(observation, state, seed, greedy)
        label, _, memory = self._teaching.act(observation, state[privileged.KEY], seed)
        if isinstance(memory, dict) and "previous_action" in memory:
            memory = trunk.with_action(self.codec, memory, action)
        label, memory = _sized((label, memory), tf.nest.flatten(action)[0].shape[0])
        return action, label, {**state, privileged.KEY: memory}

    def serve(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = True
    ) -> tuple[Nest, Nest]:
        action, _, state = super().act(observation, state, seed, greedy)
        return action, state

    def policy_head(self) -> Any:
        # Declared again, since `serve` still samples from this head.
        return self.policy

    def labels(self, steps: blocks.Steps) -> Nest:
        return steps.extras


def _load(folder: str) -> Any:
    try:
        return load_policy(folder)
    except SestetError as error:
        raise SestetError(
            f"DAgger.teacher: {error} The teacher may also be the folder that `sestet "
            "export` writes."
        ) from None


def _sized(nest: Nest, size: int | None) -> Nest:
    return tf.nest.map_structure(
        lambda x: tf.ensure_shape(x, [size, *x.shape[1:]]), nest
    )
