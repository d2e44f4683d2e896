"""d3rlpy on recordings: AGENT ENV FOLDER WIDTH UPDATES SEED THREADS."""

import json
import pathlib
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy import algos, preprocessing


def dataset(folder: str) -> d3rlpy.dataset.MDPDataset:
    parts = [np.load(x) for x in sorted(pathlib.Path(folder).rglob("*.npz"))]
    names = "observation", "action", "reward", "terminated", "truncated"
    *rows, ended, cut = (np.concatenate([x[name] for x in parts]) for name in names)
    return d3rlpy.dataset.MDPDataset(*rows, ended, cut & ~ended)


def config(agent: str, discrete: bool, width: int) -> d3rlpy.base.LearnableConfig:
    """Its defaults, with the scalers and switches of its own reproductions."""
    network = d3rlpy.models.VectorEncoderFactory([width] * 2)
    shared = {
        "batch_size": 256,
        "observation_scaler": preprocessing.StandardObservationScaler(),
    }
    if discrete:
        kind = {"bc": algos.DiscreteBCConfig, "cql": algos.DiscreteCQLConfig}[agent]
        sooner = {"target_update_interval": 200} if agent == "cql" else {}
        return kind(encoder_factory=network, learning_rate=3e-4, **shared | sooner)
    shared["action_scaler"] = preprocessing.MinMaxActionScaler()
    if agent == "bc":
        return algos.BCConfig(encoder_factory=network, **shared)
    shared |= {"actor_encoder_factory": network, "critic_encoder_factory": network}
    if agent == "iql":
        scaler = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
        return algos.IQLConfig(
            value_encoder_factory=network, reward_scaler=scaler, **shared
        )
    if agent == "cql":
        return algos.CQLConfig(n_action_samples=4, alpha_learning_rate=0.0, **shared)
    return algos.TD3PlusBCConfig(**shared)


def score(learner: algos.QLearningAlgoBase, name: str) -> float:
    env = gymnasium.make_vec(name, 100, "sync")
    seen, returns, playing = env.reset(seed=0)[0], np.zeros(100), np.ones(100, bool)
    while playing.any():
        seen, reward, ended, cut, _ = env.step(learner.predict(seen))
        returns += reward * playing
        playing &= ~(ended | cut)
    return returns.mean()


def main(agent: str, env: str, folder: str, *numbers: str) -> None:
    width, updates, seed, threads = map(int, numbers)
    torch.set_num_threads(threads)
    d3rlpy.seed(seed)
    data, times = dataset(folder), []
    learner = config(agent, env.startswith("CartPole"), width).create()
    learner.fit(
        data,
        updates,
        updates // 2,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        epoch_callback=lambda *_: times.append(time.perf_counter()),
    )
    figures = {
        "rate": updates / 2 / (times[1] - times[0]),
        "version": d3rlpy.__version__,
    }
    print(json.dumps(figures | {"score": None if env == "-" else score(learner, env)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
