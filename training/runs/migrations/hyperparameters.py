"""Before format 3, a checkpoint held an optimiser's hyperparameters if they were
variables, as a Keras learning rate is."""

import re

from sestet.training.runs.migrations.steps import Step, VariableFile

_NAME = re.compile(r"(.*/)?(learning_rate|beta_?[12]|decay|epsilon|momentum|rho)")


def _variables(file: VariableFile) -> None:
    for name in file.values.keys() - file.wanted.keys() if file.wanted else ():
        if _NAME.fullmatch(name):
            del file.values[name]


STEP = Step(variables=_variables)
