"""Every agent's checkpoint has the keys, dtypes and shapes that layouts.txt lists.

A change to an existing line needs a new format version and a migration. After adding
an agent, write the list again with `python -m tests.training.layouts_test`.
"""

import pathlib
import tempfile

import tensorflow as tf
from gymnasium import spaces

from sestet import agents
from sestet.training import experiment
from sestet.training.runs import variable_files
from tests.agents import support

LIST = pathlib.Path(__file__).with_name("layouts.txt")
_OBSERVATION = spaces.Dict(
    image=spaces.Box(0, 255, (8, 8, 1), "uint8"), vector=spaces.Box(-1, 1, (2,))
)


def layouts():
    lines = []
    for name, agent_class in experiment.built_in_agents().items():
        # These two have all the shared parts between them.
        rich = agent_class in (agents.PPO, agents.SAC)
        observation = _OBSERVATION if rich else support.VECTOR
        agent = support.make(agent_class, None, observation, recurrent=rich)
        with tempfile.TemporaryDirectory() as folder:
            variable_files.save(path := pathlib.Path(folder, "agent"), agent)
            reader = tf.train.load_checkpoint(str(path))
        dtypes = reader.get_variable_to_dtype_map()
        lines += [
            f"{name} {key} {dtypes[key].name} {shape}"
            for key, shape in sorted(reader.get_variable_to_shape_map().items())
        ]
    return lines


class LayoutsTest(tf.test.TestCase):
    def test_checkpoints_hold_what_is_listed(self):
        self.assertEqual(layouts(), LIST.read_text().splitlines())


if __name__ == "__main__":
    LIST.write_text("\n".join(layouts()) + "\n")
