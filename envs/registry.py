"""The in-graph tasks that `load` knows by name."""

from sestet.envs import classic, navigation
from sestet.envs.graph import GraphEnvironment

GRAPH_TASKS: dict[str, type[GraphEnvironment]] = {
    "Acrobot-v1": classic.Acrobot,
    "CartPole-v1": classic.CartPole,
    "MountainCar-v0": classic.MountainCar,
    "MountainCarContinuous-v0": classic.MountainCarContinuous,
    "Pendulum-v1": classic.Pendulum,
    "SparseNavigation-v0": navigation.SparseNavigation,
}
