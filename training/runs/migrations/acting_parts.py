"""Before format 3, a checkpoint did not say which of its weights were the policy's."""

import re

import tensorflow as tf

from sestet.training.runs.migrations.steps import Step, VariableFile


def _variables(file: VariableFile) -> None:
    """The policy was under "heads" with `blocks.ActorCritic`, else at the top."""
    keys = tf.train.load_checkpoint(str(file.prefix)).get_variable_to_shape_map()
    in_heads = any(re.match(r"(agent/)?_?heads/", key) for key in keys)
    file.roles = {"policy": "heads/policy" if in_heads else "policy"}


STEP = Step(variables=_variables)
