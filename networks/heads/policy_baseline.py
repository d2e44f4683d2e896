"""A discrete policy and its baseline, on shared features."""

from collections.abc import Sequence
from typing import NamedTuple

import sonnet as snt
import tensorflow as tf

from sestet import ops
from sestet.networks.layers.mlp import MLP, Activation, linear
from sestet.ops.arguments import TensorLike, check, check_count, check_range
from sestet.utils import seeds
from sestet.utils.errors import SestetError


class PolicyOutputs(NamedTuple):
    """What `PolicyBaselineHead` returns.

    Attributes:
        policy: Logits, [..., A].
        action: An int32 sample from them, [...].
        baseline: The value estimate, [...].
    """

    policy: tf.Tensor
    action: tf.Tensor
    baseline: tf.Tensor


class PolicyBaselineHead(snt.Module):
    """Two MLPs: one for a policy's logits, and one for a baseline that sees them.

    The baseline takes the logits as constants, so its loss trains neither the policy
    MLP nor whatever made the extra policy inputs.

    Attributes:
        num_actions: The number of logits.
    """

    def __init__(
        self,
        num_actions: int,
        policy_layers: Sequence[int] = (),
        baseline_layers: Sequence[int] = (),
        activation: Activation = tf.tanh,
        clip_abs_value: float = 10.0,
        name: str | None = None,
    ) -> None:
        """Makes the head; its weights appear at the first call.

        Args:
            num_actions: The number of logits.
            policy_layers: The policy MLP's hidden sizes.
            baseline_layers: The baseline MLP's hidden sizes.
            activation: Follows each hidden layer.
            clip_abs_value: If positive, the gradients that reach the logits and the
                baseline are clipped to plus or minus this.
            name: The module's name.
        """
        super().__init__(name=name)
        check_range("clip_abs_value", clip_abs_value, 0)
        self.num_actions = check_count("num_actions", num_actions)
        self._clip_abs_value = clip_abs_value
        # A small last layer starts the policy near uniform.
        self._policy = _mlp("policy", policy_layers, activation, num_actions, 0.01)
        self._baseline = _mlp("baseline", baseline_layers, activation, 1, 1.0)

    def __call__(
        self, inputs: tuple[TensorLike, TensorLike], seed: seeds.Seed = None
    ) -> PolicyOutputs:
        """Computes the logits, a sampled action and the baseline.

        Args:
            inputs: `(shared_inputs, extra_policy_inputs)`, [..., F] and [..., E].
                The second may be None.
            seed: The action's seed. If None, TensorFlow's global generator is used.
        """
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise SestetError(
                "inputs: expected the pair (shared_inputs, extra_policy_inputs), "
                "of which the second may be None."
            )
        shared, extra = inputs
        features = check(
            shared_inputs=(shared, "B ... F"),
            **({} if extra is None else {"extra_policy_inputs": (extra, "B ... E")}),
        )
        logits = self._policy(tf.concat(features, -1))
        baseline = self._baseline(
            tf.concat([features[0], tf.stop_gradient(logits)], -1)
        )
        if seed is None:
            seed = tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32)
        return PolicyOutputs(
            policy=self._clip(logits),
            action=ops.softmax().sample(seed, logits),
            baseline=self._clip(tf.squeeze(baseline, -1)),
        )

    def _clip(self, output: tf.Tensor) -> tf.Tensor:
        limit = self._clip_abs_value
        return ops.clip_gradient(output, -limit, limit) if limit > 0 else output


def _mlp(
    name: str,
    hidden_sizes: Sequence[int],
    activation: Activation,
    output_size: int,
    output_gain: float,
) -> snt.Sequential:
    sizes = [check_count(f"{name}_layers[{i}]", n) for i, n in enumerate(hidden_sizes)]
    output = linear(output_size, output_gain, f"{name}_output")
    return snt.Sequential([MLP(sizes, activation, f"{name}_hidden"), output], name=name)
