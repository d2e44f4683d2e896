"""Joining the cluster that TF_CONFIG describes."""

import json
import os
import re

import tensorflow as tf

from sestet.utils.errors import SestetError

_EXAMPLE = (
    '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
    '"task": {"type": "worker", "index": 0}}'
)


def size() -> int:
    """How many workers TF_CONFIG lists; 1 if it is not set."""
    return len(_read()[0]) or 1


def place_on_machine() -> int | None:
    """This worker's index among those on its host; None outside a cluster."""
    addresses, own = _read()
    hosts = [address.rpartition(":")[0] for address in addresses]
    return hosts[: addresses.index(own)].count(own.rpartition(":")[0]) if own else None


def _read() -> tuple[list[str], str]:
    """The addresses of all workers, and of this one."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
        if config == {}:
            return [], ""
        cluster, task = config["cluster"], config["task"]
        addresses = [*cluster.get("chief", []), *cluster.get("worker", [])]
        if (
            task["type"] in ("chief", "worker")
            and 0 <= int(task["index"]) < len(cluster[task["type"]])
            and all(re.fullmatch(r".+:\d+", address) for address in addresses)
            and len(set(addresses)) == len(addresses)
        ):
            return addresses, cluster[task["type"]][int(task["index"])]
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise SestetError(
        "TF_CONFIG must list distinct addresses and name this process as a chief or "
        f"worker among them, as in {_EXAMPLE}. Unset it to train alone."
    )


def join() -> tf.distribute.Strategy:
    """Waits for all the workers in TF_CONFIG. No TensorFlow op may have run before."""
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        cause = str(error).strip().split("\n")[0][:200].rstrip(".")
        raise SestetError(
            f"Cannot join the cluster in TF_CONFIG: {cause}. Check that this worker's "
            "port is free, and that all the others have been started."
        ) from error
