"""The in-graph tasks that `load` knows by name."""

from sestet.envs import bandits, bit_flip, classic, deep_sea, navigation
from sestet.envs.graph import GraphEnvironment

GRAPH_TASKS: dict[str, type[GraphEnvironment]] = {
    "Acrobot-v1": classic.Acrobot,
    "BitFlip-v0": bit_flip.BitFlip,
    "CartPole-v1": classic.CartPole,
    "DeepSea-v0": deep_sea.DeepSea,
    "LinearBandit-v0": bandits.LinearBandit,
    "MountainCar-v0": classic.MountainCar,
    "MountainCarContinuous-v0": classic.MountainCarContinuous,
    "Pendulum-v1": classic.Pendulum,
    "SparseNavigation-v0": navigation.SparseNavigation,
    "WheelBandit-v0": bandits.WheelBandit,
}
