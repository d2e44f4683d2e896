"""Removes from a stored run what no test reads, so that fixtures stay small."""

import json
import shutil

import numpy as np

from tests.releases import uses

KEEP_POLICIES = (
    "c51_recurrent_prioritised",
    "dqn_wide",
    "0.2.0/A2C_own_critic",
    "0.2.0/TD3",
    "0.3.0/PPO_self_play",
)
"""Besides the runs on tables, whose schema is in their policy."""


def shrink(name):
    folder = uses.folder_of(name)
    shutil.rmtree(folder / "run" / "tensorboard", ignore_errors=True)
    if name not in KEEP_POLICIES and "table" not in name:
        for checkpoint in folder.glob("run/checkpoints/*"):
            _drop_policies(checkpoint)
    if "table" not in name and (folder / "resumed.npz").exists():
        step = max(int(x.name) for x in folder.glob("run/checkpoints/*"))
        arrays = {  # The earlier metrics are in the run itself.
            key: x
            for key, x in uses.stored(name, "resumed").items()
            if not key.startswith("metrics/") or int(key.split("/")[1]) > step
        }
        np.savez_compressed(folder / "resumed", **arrays)


def _drop_policies(checkpoint):
    for policy in ("policy", "best_policy"):
        shutil.rmtree(checkpoint / policy, ignore_errors=True)
    for path in checkpoint.glob("best_weights.*"):
        path.unlink()
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    kept = {k: x for k, x in manifest.items() if (checkpoint / k).exists()}
    (checkpoint / "manifest.json").write_text(json.dumps(kept, indent=2) + "\n")
