"""Workers on several machines, played by network namespaces that are 1 ms apart.

    sudo python -m benchmarks.machines

It needs Linux and iproute2. The namespaces reach only each other, through a relay in
this process that delays every packet. It times one worker and four on a simulator that
sleeps, then loses one of the four and resumes. It writes to results/workers.json.
"""

import collections
import contextlib
import fcntl
import json
import os
import pathlib
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from benchmarks import records

WORKERS, ONE_WAY_SECONDS, STEP_SECONDS = 4, 0.0005, 0.005
_ROLLOUT, _ROLLOUTS = 512, 6
_TUNSETIFF, _TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001


def simulator() -> gymnasium.Env:
    """CartPole, with a step that waits as a remote simulator's does."""
    env = gymnasium.make("CartPole-v1")
    wait = lambda reward: time.sleep(STEP_SECONDS) or reward  # noqa: E731
    return gymnasium.wrappers.TransformReward(env, wait)


def _ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


def _relay(links: list[int], closed: threading.Event) -> None:
    """Hands each packet to the machine that it is for, after the delay."""
    queue: collections.deque[tuple[float, bytes]] = collections.deque()
    while not closed.is_set():
        wait = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
        for link in select.select(links, [], [], wait)[0]:
            queue.append((time.monotonic() + ONE_WAY_SECONDS, os.read(link, 2**16)))
        while queue and queue[0][0] <= time.monotonic():
            packet = queue.popleft()[1]
            is_ipv4, host = packet[0] >> 4 == 4, packet[19]
            if is_ipv4 and 1 <= host <= len(links):
                with contextlib.suppress(OSError):  # That machine's link is down.
                    os.write(links[host - 1], packet)


@contextlib.contextmanager
def network() -> Iterator[list[str]]:
    """The names of the namespaces. The first has the address 10.77.0.1, and so on."""
    names, links = [f"sestet{os.getpid()}-{i}" for i in range(WORKERS)], []
    with contextlib.ExitStack() as stack:
        for host, name in enumerate(names, 1):
            _ip("netns", "add", name)
            stack.callback(_ip, "netns", "delete", name)
            links.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, links[-1])
            request = struct.pack("16sH", name.encode(), _TUN_WITHOUT_HEADERS)
            fcntl.ioctl(links[-1], _TUNSETIFF, request)
            _ip("link", "set", name, "netns", name, "mtu", "9000")
            _ip("-n", name, "address", "add", f"10.77.0.{host}/24", "dev", name)
            for device in (name, "lo"):
                _ip("-n", name, "link", "set", device, "up")
        closed = threading.Event()
        relay = threading.Thread(target=_relay, args=(links, closed))
        relay.start()
        stack.callback(relay.join)
        stack.callback(closed.set)
        yield names


@contextlib.contextmanager
def training(names: list[str], run_dir: str, steps: int) -> Iterator[list[Any]]:
    """A worker in each namespace. Each has a run directory on its own "disk"."""
    cluster = {"worker": [f"10.77.0.{i + 1}:2222" for i in range(len(names))]}
    stride = _ROLLOUT * len(names)
    settings = f"PPO.rollout_length={_ROLLOUT}", f"Trainer.log_every={stride}"
    words = [sys.executable, "-m", "sestet.cli", "train", "ppo"]
    words += ["benchmarks.machines:simulator", "--nopreset", "--num_envs=1"]
    words += [f"--steps={steps}", f"--checkpoint_every={_ROLLOUTS * stride}"]
    words += [f"--gin_param={x}" for x in (*settings, "Trainer.eval_every=0")]
    with contextlib.ExitStack() as stack:
        processes = []
        for index, name in enumerate(names):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            process = subprocess.Popen(
                ["ip", "netns", "exec", name, *words, f"--run_dir={run_dir}/{index}"],
                cwd=records.ROOT,
                env=os.environ | {"TF_CONFIG": json.dumps(config)},
                stdout=sys.stderr,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def _log(run_dir: str) -> list[dict[str, float]]:
    text = pathlib.Path(run_dir, "0", "metrics.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def _finish(names: list[str], run_dir: str, steps: int) -> list[dict[str, float]]:
    with training(names, run_dir, steps) as processes:
        if any(process.wait(600) for process in processes):
            sys.exit("A worker failed.")
    return _log(run_dir)


def rate(names: list[str]) -> float:
    """The median steps a second, after the first rollout."""
    with tempfile.TemporaryDirectory() as run_dir:
        log = _finish(names, run_dir, _ROLLOUTS * _ROLLOUT * len(names))
    return statistics.median(entry["steps_per_second"] for entry in log[1:])


def _wait_until(condition: Callable[[], Any]) -> float:
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + 600:
            sys.exit("The workers hang.")
        time.sleep(0.1)
    return time.monotonic() - began


def recovery(names: list[str]) -> dict[str, Any]:
    """Cuts the last machine's link after a checkpoint, and then starts all again."""
    stride = _ROLLOUT * len(names)
    saved = _ROLLOUTS * stride
    with tempfile.TemporaryDirectory() as run_dir:
        with training(names, run_dir, 10**9) as processes:
            log = pathlib.Path(run_dir, "0", "metrics.jsonl")
            _wait_until(
                lambda: log.exists() and log.read_text().count("\n") > _ROLLOUTS
            )
            before = _log(run_dir)[:_ROLLOUTS]
            _ip("-n", names[-1], "link", "set", names[-1], "down")
            seconds = _wait_until(
                lambda: None not in [x.poll() for x in processes[:-1]]
            )
        _ip("-n", names[-1], "link", "set", names[-1], "up")
        after = _finish(names, run_dir, saved + 2 * stride)
    return {
        "seconds_until_the_others_exit": round(seconds, 1),
        "resumed_from_the_checkpoint": after[:_ROLLOUTS] == before,
        "steps": [entry["step"] for entry in after],
    }


def main() -> None:
    with network() as names:
        rounds = [(rate(names[:1]), rate(names)) for _ in range(3)]
        result = {"rates": rounds} | recovery(names)
    records.store("workers", "machines", result)
    one, four = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"One worker: {one:.0f} steps a second. Four: {four:.0f} ({four / one:.2f}x)."
    )
    print(json.dumps(result))


if __name__ == "__main__":
    main()
