"""Other libraries, each installed into its own virtual environment at first use."""

import json
import pathlib
import subprocess
import sys
from typing import Any

from benchmarks import records

FOLDER = records.ROOT / "benchmarks" / ".peers"
PEERS = {
    "sb3": [
        "stable-baselines3>=2.6,<3",
        "torch",
        "tensorboard",
        "gymnasium[atari,mujoco]",
        "opencv-python-headless",
    ],
    # rejax 0.1.3 does not run with a later gymnax.
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "d3rlpy": ["d3rlpy>=2.8,<3"],
    "bandits": ["vowpalwabbit>=9,<10", "mabwiser>=2.7,<3"],
    "obp": ["obp>=0.5"],
    "rliable": ["rliable>=1.2", "pandas<3"],
}


def python_of(side: str, folder: pathlib.Path = FOLDER) -> str:
    if side not in PEERS:
        return sys.executable
    python = str(folder.absolute() / side / "bin" / "python")
    if not (done := folder / side / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder / side], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[side]], check=True)
        done.touch()
    return python


def ask(side: str, *arguments: Any) -> Any:
    """What `benchmarks.sides.SIDE` prints, as JSON."""
    module = f"benchmarks.sides.{side}"
    return json.loads(
        records.output(python_of(side), "-m", module, *map(str, arguments))
    )
