"""What an opponent costs in a host environment, in steps a second.

python -m benchmarks.self_play
"""

import statistics
from typing import Any
from unittest import mock

import gymnasium

from benchmarks import records
from sestet import agents, envs, training
from sestet.training.opponents import frozen as opponents
from sestet.training.opponents.numpy_graph import UntranslatableError


class _Answered(gymnasium.Wrapper):
    """CartPole, in which an opponent is asked at every step."""

    def __init__(self, make_opponent: Any) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._opponent = make_opponent()

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._opponent(result[0])
        return result


def rate(kind: str) -> float:
    task = envs.load("CartPole-v1")
    agent = agents.PPO(task.observation_spec, task.action_spec, epochs=4)
    frozen = training.FrozenPolicy(agent)
    make = frozen.player if kind == "player" else lambda: len
    env = envs.load(lambda: _Answered(make), 8)
    trainer = training.Trainer(
        agent, env, log_every=30_720, eval_every=0, progress=False
    )
    return statistics.median(
        trainer.run(30_720 * part)["steps_per_second"] for part in (1, 2, 3)
    )


def main() -> None:
    found = {kind: rate(kind) for kind in ("none", "player")}
    with mock.patch.object(opponents, "NumpyGraph", side_effect=UntranslatableError):
        found["player_in_tensorflow"] = rate("player")
    records.store("self_play", "steps_per_second", found)
    print(found)


if __name__ == "__main__":
    main()
