"""Running measurements, and keeping their results with what they ran on."""

import importlib.metadata
import json
import os
import pathlib
import platform
import re
import subprocess
import sys
from typing import Any

ROOT = pathlib.Path(__file__).resolve().parent.parent
RUNS = ROOT / "benchmarks" / ".runs"
IMAGES = ROOT / "docs" / "images"


def machine() -> dict[str, Any]:
    """The hardware and the versions of this Python environment."""
    cpu = platform.processor()
    if (info := pathlib.Path("/proc/cpuinfo")).exists():
        cpu = next(iter(re.findall(r"model name\s*: (.*)", info.read_text())), cpu)
    packages = ("sestet", "tensorflow", "tensorflow-probability", "gymnasium")
    versions = {name: importlib.metadata.version(name) for name in packages}
    return {
        "cpu": cpu,
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else None,
        "python": platform.python_version(),
    } | versions


def load(name: str) -> dict[str, Any]:
    path = ROOT / "benchmarks" / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def store(name: str, key: str, result: Any) -> None:
    """Adds one result to `results/NAME.json`, or replaces it."""
    results = load(name) | {"machine": machine(), key: result}
    path = ROOT / "benchmarks" / "results" / f"{name}.json"
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    partial.replace(path)


def output(*command: Any) -> str:
    """The last line that a command prints."""
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    result = subprocess.run(
        command, cwd=ROOT, env=quiet, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout.splitlines()[-1]


def table(header: list[str], rows: list[list[Any]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
