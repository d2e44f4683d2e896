"""Open Bandit Pipeline's IPS, SNIPS, DM and DR, for the arrays in a file."""

import json
import sys

import numpy as np
from obp import ope

if __name__ == "__main__":
    rows = dict(np.load(sys.argv[1]))
    kinds = (
        ope.InverseProbabilityWeighting,
        ope.SelfNormalizedInverseProbabilityWeighting,
        ope.DirectMethod,
        ope.DoublyRobust,
    )
    print(json.dumps([x().estimate_policy_value(**rows) for x in kinds]))
