"""Resets a user's networks to their unbuilt state, from before the first call."""

import contextlib
from collections.abc import Iterable
from typing import Any

from sestet.networks.interop import calls, cloning
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names, modules


def _holders(value: Any) -> list[Any]:
    """The networks and optimisers in `value`, in a fixed order."""
    return [
        x
        for x in modules.parts(value)
        if not isinstance(x, type)
        and (modules.is_network(x) or checkpoint_names.is_optimizer(x))
    ]


class Unbuilt:
    """Keeps unbuilt copies of networks and optimisers, so they can be rebuilt.

    A Keras layer that cannot be copied is left out. It raises its own error if the new
    inputs do not fit.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        self._pairs = []
        for value in values:
            originals = _holders(value)
            if all(getattr(x, "built", False) for x in originals):
                continue
            with contextlib.suppress(SestetError):
                copies = _holders(cloning.clone(value))
                self._pairs.append(list(zip(originals, copies, strict=False)))

    def put_back(self) -> None:
        """Resets the originals in place, so the user's references stay valid."""
        for pairs in self._pairs:
            now, then = (len(modules.variables_in(x)) for x in pairs[0])
            if now != then or checkpoint_names.is_optimizer(pairs[0][0]):
                for original, copy in pairs:
                    object.__setattr__(original, "__dict__", vars(copy))
                    calls.forget(original)
        self._pairs = []
