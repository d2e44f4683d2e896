"""Other libraries, each installed into its own virtual environment at first use."""

import io
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from typing import Any

from benchmarks import records

FOLDER = records.ROOT / "benchmarks" / ".peers"
PEERS = {
    "sb3": [
        "stable-baselines3>=2.6,<3",
        "torch",
        "tensorboard",
        "gymnasium[atari,box2d,mujoco]",
        "opencv-python-headless",
    ],
    # Gymnasium-Robotics needs an older MuJoCo.
    "untuned_sb3": [
        "stable-baselines3>=2.6,<3",
        "gymnasium-robotics>=1.4,<2",
        "mujoco>=3.3,<3.12",
        "minigrid>=3.3,<4",
    ],
    "sbx": ["sbx-rl", "tensorboard"],
    "rltools": ["rltools[mkl]>=2.2,<3", "setuptools", "gymnasium"],  # It needs g++.
    # rejax 0.1.3 does not run with a later gymnax.
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "mctx": ["mctx>=0.0.6"],
    "d3rlpy": ["d3rlpy>=2.8,<3", "gymnasium[mujoco]"],
    "bandits": ["vowpalwabbit>=9,<10", "mabwiser>=2.7,<3"],
    "obp": ["obp>=0.5"],
    "rliable": ["rliable>=1.2", "pandas<3"],
}
TITLES = {
    "sestet": "Sestet",
    "cached": "Sestet, second run",
    "sb3": "SB3",
    "sbx": "SBX",
    "rejax": "rejax",
    "rltools": "RLtools",
    "alone": "Environments alone",
}


def python_of(side: str) -> str:
    if side not in PEERS:
        return sys.executable
    python = str(FOLDER / side / "bin" / "python")
    if not (done := FOLDER / side / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / side], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[side]], check=True)
        done.touch()
    return python


def versions(sides: Sequence[str]) -> dict[str, str]:
    """Those of the libraries that are installed for some sides."""
    pattern = r"(stable_baselines3|sbx_rl|rejax|rltools|torch|jax)-(.+)\.dist-info"
    paths = (x for side in sides for x in FOLDER.glob(f"{side}/lib/*/site-packages/*"))
    return dict(m.groups() for x in paths if (m := re.fullmatch(pattern, x.name)))


def ask(side: str, *arguments: Any) -> Any:
    """What `benchmarks.sides.SIDE` prints, as JSON."""
    module = f"benchmarks.sides.{side}"
    return json.loads(
        records.output(python_of(side), "-m", module, *map(str, arguments))
    )


def release(source: str) -> pathlib.Path:
    """A folder from which `sestet` imports as in another checkout, or at a git ref."""
    shutil.rmtree(folder := FOLDER / "release", ignore_errors=True)
    folder.mkdir(parents=True)
    if os.path.isdir(source):
        (folder / "sestet").symlink_to(os.path.abspath(source))
    else:
        archive = subprocess.check_output(["git", "archive", source], cwd=records.ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / "sestet", filter="data")
    return folder


class Side:
    """A running `benchmarks.sides.SIDE`, which keeps time with a `workloads.Clock`.

    Attributes:
        warmup: Its first report. The constructor waits for it.
    """

    def __init__(self, side: str, *arguments: str, path: Any = None) -> None:
        """With a `path` from `release`, the side imports that Sestet."""
        variables = {"PYTHONPATH": str(path)} if path else {}
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [python_of(side), "-m", f"benchmarks.sides.{side}", *arguments],
            cwd=records.ROOT,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self.warmup = self._report()

    def _report(self) -> dict[str, float]:
        for line in self._process.stdout:
            if line.startswith('{"'):
                return json.loads(line)
        self._errors.seek(0)
        sys.exit(f"{' '.join(self._process.args)} failed:\n{self._errors.read()}")

    def run_round(self) -> dict[str, float]:
        print(file=self._process.stdin, flush=True)
        return self._report()

    def close(self) -> None:
        self._process.communicate()
        self._errors.close()
