"""Workers on one machine, which reduce through shared memory and open no port."""

import contextlib
import mmap
import os
import socket
import tempfile
import time
from collections.abc import Sequence
from multiprocessing import reduction as handles
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.distribution.workers import LostWorkerError
from sestet.utils.distribute.reduction import Reducer, mean_by_one_message
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.processes.child import Child, usable_cores
from sestet.utils.tracing import host_call

_SLOT_BYTES = 2**20  # A longer message is sent in parts.
_SECONDS_OF_SPINNING = 1e-3


def connect(children: Sequence[Child]) -> None:
    """Sends each child what its `SharedMemoryReducer` needs.

    The memory and the sockets have no names, so only these processes can reach them.
    """
    chief, *others = children
    with contextlib.ExitStack() as stack:
        if hasattr(os, "memfd_create"):
            memory = stack.enter_context(open(os.memfd_create("sestet"), "r+b"))
        else:
            memory = stack.enter_context(tempfile.TemporaryFile())
        memory.truncate(2 * len(children) * _SLOT_BYTES)
        for child in children:
            handles.send_handle(child.connection, memory.fileno(), child.pid)
        for other in others:
            for child, end in zip((chief, other), socket.socketpair(), strict=True):
                with end:
                    handles.send_handle(child.connection, end.fileno(), child.pid)


class SharedMemoryReducer(Reducer):
    """Averages over the processes that `connect` joined, even in compiled loops.

    Each worker writes a message to its slot, waits for the others, and adds up all the
    slots in the same order, so that all get identical results. Two sets of slots
    alternate, so no set is overwritten before every worker has passed the next wait.
    """

    def __init__(self, connection: Any, index: int, workers: int) -> None:
        self.index, self.workers = index, workers
        with open(handles.recv_handle(connection), "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        self._slots = list(np.frombuffer(memory, np.uint8).reshape(2, workers, -1))
        self._peers = [
            socket.socket(fileno=handles.recv_handle(connection))
            for _ in range(1 if index else workers - 1)
        ]
        for peer in self._peers:
            peer.set_inheritable(False)
        # Busy-waiting responds faster than sleeping, but needs a core for each worker.
        self._patience = _SECONDS_OF_SPINNING if workers <= usable_cores() else 0.0
        self._channel: host_call.Channel | None = None

    @property
    def compiles(self) -> bool:
        return self._open_channel().compiles

    def _open_channel(self) -> host_call.Channel:
        # Created lazily, since the first op fixes the process's threads and devices.
        self._channel = self._channel or host_call.Channel()
        return self._channel

    def mean(self, values: Nest) -> Nest:
        return mean_by_one_message(values, self._sum, self.workers)

    def _sum(self, message: tf.Tensor) -> tf.Tensor:
        spec = tf.TensorSpec(message.shape, message.dtype)
        return self._open_channel().call(self._add_up, [message], [spec])[0]

    def _add_up(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        (message,), (total,) = inputs, outputs
        most = _SLOT_BYTES // message.itemsize
        for start in range(0, len(message), most):
            part = message[start : start + most]
            self._slots.reverse()
            slots = self._slots[0][:, : part.nbytes].view(part.dtype)
            slots[self.index] = part
            self._wait_for_all(part.nbytes.to_bytes(4))
            np.add.reduce(slots, axis=0, out=total[start : start + most])

    def _wait_for_all(self, token: bytes) -> None:
        """The chief waits for every other worker's token, and then releases them."""
        try:
            if self.index:
                self._peers[0].send(token)
            for peer in self._peers:
                self._receive(peer, token)
            if not self.index:
                for peer in self._peers:
                    peer.send(token)
        except ConnectionError:
            raise LostWorkerError from None

    def _receive(self, peer: socket.socket, expected: bytes) -> None:
        token, deadline = None, time.monotonic() + self._patience
        while token is None:
            flags = socket.MSG_DONTWAIT if time.monotonic() < deadline else 0
            try:
                token = peer.recv(len(expected), flags)
            except BlockingIOError:
                os.sched_yield()
        if not token:
            raise LostWorkerError
        if token != expected:
            raise SestetError(
                "The workers are averaging different things. An agent must call its "
                "reducer in the same order, with the same shapes, on every worker."
            )
