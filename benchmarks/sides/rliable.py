"""rliable's IQM and probability of improvement, with intervals, for two JSON lists."""

import json
import sys

import numpy as np
from rliable import library, metrics

if __name__ == "__main__":
    first, second = (np.array(json.loads(x))[:, None] for x in sys.argv[1:])
    found = []
    for scores, statistic in (
        (first, metrics.aggregate_iqm),
        ((first, second), metrics.probability_of_improvement),
    ):
        value, ends = library.get_interval_estimates(
            {"": scores}, lambda *x, f=statistic: np.array([f(*x)]), reps=10_000
        )
        found.append([*value[""], *ends[""].ravel()])
    print(json.dumps(found))
