"""The in-graph tasks that `load` knows by name."""

from sestet.envs.graph import GraphEnvironment
from sestet.envs.tasks import (
    bandits,
    bit_flip,
    board_games,
    classic_control,
    deep_sea,
    navigation,
)

GRAPH_TASKS: dict[str, type[GraphEnvironment]] = {
    "Acrobot-v1": classic_control.Acrobot,
    "BitFlip-v0": bit_flip.BitFlip,
    "CartPole-v1": classic_control.CartPole,
    "ConnectFour-v0": board_games.ConnectFour,
    "DeepSea-v0": deep_sea.DeepSea,
    "LinearBandit-v0": bandits.LinearBandit,
    "MountainCar-v0": classic_control.MountainCar,
    "MountainCarContinuous-v0": classic_control.MountainCarContinuous,
    "Pendulum-v1": classic_control.Pendulum,
    "SparseNavigation-v0": navigation.SparseNavigation,
    "TicTacToe-v0": board_games.TicTacToe,
    "WheelBandit-v0": bandits.WheelBandit,
}
