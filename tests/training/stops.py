"""A callback that gin can name, to stop a command at a known step."""

import os

import gin


@gin.configurable
def signal_at(step, number):
    def callback(line):
        if line["step"] == step:
            os.kill(os.getpid(), number)

    return callback
