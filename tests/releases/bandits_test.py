"""A bandit of release 0.2.0 acts as it did, and goes on with all the rows that it had.

Its model has changed since, so what it learns next differs from the release's numbers.
"""

import contextlib
import shutil

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, training
from tests.agents.bandit_support import logged
from tests.releases import cases_0_2_0, tables, uses
from tests.training import fakes


def last_saved(run):
    return fakes.saved_tensors(fakes.checkpoints(run)[-1])


class BanditsTest(fakes.TestCase, parameterized.TestCase):
    @parameterized.parameters("LinUCB", "LinearThompson", "NeuralLinear")
    def test_an_online_run_opens_whole_and_learns_on(self, kind):
        case = cases_0_2_0.CASES[name := f"0.2.0/{kind}"]
        run = shutil.copytree(uses.folder_of(name) / "run", self.folder / "run")
        with uses.load_env(case) as env:
            agent = uses.build(case, env, run, uses.SEED + 1)
        observations = uses.stored_observations(name, case)
        training.restore(agent, run)
        self.assertAllEqual(
            [agent.serve(x, {}, 0)[0] for x in observations],
            uses.stored(name, "exported")["last/greedy/0"],
        )
        old, sums = last_saved(run), agent.posterior.sums
        self.assertAllEqual(sums.gram, old["agent/posterior/gram"])
        self.assertAllEqual(sums.moment, old["agent/posterior/moment"])
        self.assertAllClose(np.sum(sums.squares), old["agent/posterior/squares"])
        features = agent.regressors(agent.trunk(observations[0], {})[0])[0]
        weights = old["agent/posterior/mean"]
        self.assertAllClose(
            agent.action_values(observations[0], {}),
            features.numpy() @ weights[:, :-1].T + weights[:, -1],
            atol=1e-5,
        )
        with uses.load_env(case) as env:
            seen = env.reset(0)[1]
        action = tf.zeros([uses.NUM_ENVS], env.action_spec.dtype)
        agent.update(logged(seen, action, np.ones(uses.NUM_ENVS)), {}, 0)
        # NeuralLinear remembers 64 rows. CartPole pays 1 for every step.
        self.assertEqual(float(sums.count()), 64 if kind == "NeuralLinear" else 132)
        self.assertAllClose(agent.value(seen, {}), np.ones(uses.NUM_ENVS))

    def test_a_run_on_a_table_ends_as_one_that_this_release_began(self):
        name = "0.2.0/table_LinUCB"
        with contextlib.chdir(shutil.copytree(uses.folder_of(name), self.folder / "a")):
            tables.train(name, 12, "--eager")
            data, policy = (
                training.load_data("table.csv", like="run"),
                training.load_policy("run"),
            )
            specs = data.observation_spec, data.action_spec
            resumed, fresh = (agents.LinUCB(*specs, ridge=2.0) for _ in range(2))
            training.restore(resumed, "run")
            training.Trainer(fresh, data, eager=True, progress=False).run(12)
        self.assertEqual(float(resumed.posterior.sums.count()), 2500)
        self.assertAllClose(
            resumed.posterior.weights, fresh.posterior.weights, atol=1e-4
        )
        columns = {
            "age": tf.constant([30.0] * 3),
            "plan": tf.constant(["free", "Pro", "team"]),
            "store_id": tf.constant([17, 40, 3], tf.int64),
        }
        self.assertAllEqual(policy.act(columns), [b"coupon", b"nothing", b"upgrade"])
