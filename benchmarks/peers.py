"""Other libraries, each installed into its own virtual environment at first use."""

import json
import re
import subprocess
import sys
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
    "sbx": ["sbx-rl", "tensorboard"],
    "rltools": ["rltools[mkl]>=2.2,<3", "setuptools", "gymnasium"],  # It needs g++.
    # rejax 0.1.3 does not run with a later gymnax.
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "d3rlpy": ["d3rlpy>=2.8,<3"],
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
