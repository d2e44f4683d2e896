"""Target networks, updated by Polyak averaging or by periodic copies."""

from typing import Any

import tensorflow as tf

from sestet import ops
from sestet.networks.encoders.preprocessing import Preprocessor
from sestet.networks.interop import calls, cloning
from sestet.utils.variables import checkpoint_names, modules, storage


class Target(tf.Module):
    """Target networks: copies that take no gradient, and change only by `follow`.

    Each copy is an attribute, under the keyword that its original was given by. Running
    statistics are updated like the weights.

    Args:
        share_preprocessing: Whether the copies use the originals' observation
            statistics and embeddings of labels, and not copies of them.
        **networks: Sonnet modules and Keras layers.

    Attributes:
        updates: How often `follow` has been called.
    """

    def __init__(self, share_preprocessing: bool = True, **networks: Any) -> None:
        super().__init__()
        shared = [
            part
            for part in modules.parts(networks)
            if share_preprocessing and isinstance(part, Preprocessor)
        ]
        frozen = [
            layer for layer in modules.keras_layers(networks) if not layer.trainable
        ]
        fixed = modules.variables_in([shared, frozen, calls.traits_of(networks).frozen])
        kept = set(map(id, fixed))
        with tf.init_scope():
            self._sources = [
                v for v in modules.variables_in(networks) if id(v) not in kept
            ]
            self._copies = [storage.copy_of(v) for v in self._sources]
            self.updates = tf.Variable(
                0, trainable=False, dtype=tf.int64, name="updates"
            )
        substitutes = {
            id(v): x for v, x in zip(self._sources, self._copies, strict=True)
        }
        substitutes |= {id(module): module for module in shared}
        for name, network in cloning.on_weights(networks, substitutes).items():
            setattr(self, name, network)

    def checkpoint_slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        pairs = zip(self._sources, self._copies, strict=True)
        return {"updates": self.updates} | {
            f"copy{checkpoint_names.OF}{name_of(v)}": x for v, x in pairs
        }

    def follow(self, rate: Any, period: int = 1, enabled: Any = True) -> None:
        """Polyak averaging: moves the fraction `rate` (tau) of the way; 1 copies.

        The copies move at every `period`-th call, and only if `enabled` is true.
        """
        due = tf.equal(self.updates.assign_add(1) % period, 0) & enabled
        self.move(tf.cast(rate, tf.float32) * tf.cast(due, tf.float32))

    def move(self, rate: Any) -> None:
        """Moves the copies a fraction `rate` of the way, and counts no update."""
        for source, copy in zip(self._sources, self._copies, strict=True):
            if source.dtype.is_floating:
                own_rate = tf.cast(rate, source.dtype)
                copy.assign(ops.incremental_update(source, copy, own_rate))
            else:
                copy.assign(tf.where(rate > 0, source, copy))


def catch_up(root: Any) -> None:
    """Makes each `Target` in `root` equal to the networks that it follows."""
    for part in modules.parts(root):
        if isinstance(part, Target):
            part.move(1.0)
