"""Gumbel search, on trees that are solved by hand and against mctx's numbers."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import ops, utils
from tests.agents import support
from tests.ops.search_cases import CASES, REFERENCE


def model(tables):
    """`evaluate` and `step`, for a state that is an index into tables."""

    def evaluate(state):
        return [tf.gather(tables[x], state) for x in ("logits", "value", "mask")]

    def step(state, action, seed):
        where = tf.stack([state, action], 1)
        return [tf.gather_nd(tables[x], where) for x in ("next", "reward", "discount")]

    return evaluate, step


def tree(moves, logits=(0, 0), values=None):
    """The model of (next state, reward, discount) for each action of each state."""
    moves = np.float32(moves)
    return model(
        {
            "next": np.int32(moves[..., 0]),
            "reward": moves[..., 1],
            "discount": moves[..., 2],
            "logits": np.zeros_like(moves[..., 0]) + np.float32(logits),
            "value": np.float32(values or [0] * len(moves)),
            "mask": np.isfinite(moves[..., 1]),
        }
    )


def search(*arguments, **options):
    """In a plain graph, which is quicker than the eager loops."""
    traced = tf.function(
        lambda: ops.gumbel_search(*arguments, **options), autograph=False
    )
    return tf.nest.map_structure(np.asarray, traced())


class ByHandTest(support.TestCase):
    def test_the_weights_of_one_simulation(self):
        # The prior is (0.5, 0.3, 0.2), and the root's value 1. Action 0 pays 2, and
        # leads to a value of 4 at a discount of 0.5: q = 4. The others get (1 + 4) / 2.
        prior = np.log([0.5, 0.3, 0.2])
        functions = tree([[(1, 2, 0.5)] * 3] * 2, prior, values=[1, 4])
        found = ops.gumbel_search(0, tf.constant([0]), *functions, 1, gumbel_scale=0)
        self.assertAllEqual(found.visits, [[1, 0, 0]])
        self.assertAllClose(found.q_values, [[4, 2.5, 2.5]])
        self.assertAllClose(found.weights[0], tf.nn.softmax(prior + np.eye(3)[0] * 5.1))

    def test_halving_spends_the_simulations_on_the_best_allowed_actions(self):
        # Of 24 simulations, 4 actions get 3 each, then 2 get 6 more.
        pays = [[(0, x, 0) for x in (1, np.inf, 4, 2, 3)]]
        only = [[(0, x, 0) for x in (np.inf, np.inf, np.inf, -5, np.inf)]]
        functions = tree(pays + only, [0, 9, 0, 0, 0])
        found = search(0, tf.range(2), *functions, 24, gumbel_scale=0)
        self.assertAllEqual(found.visits, [[3, 0, 9, 3, 9], [0, 0, 0, 24, 0]])
        self.assertAllEqual(found.action, [2, 3])
        self.assertAllEqual(found.weights[:, 1], [0, 0])

    def test_an_opponent_takes_the_reply_that_a_lone_player_would_not(self):
        # Action 0 pays 0.2 and ends. After action 1, the next mover can gain 1.
        # In state 0 that is an opponent, and in state 1 the same player.
        last = [(2, -1, 0), (2, 1, 0)]
        moves = [[(2, 0.2, 0), (2, 0, sign)] for sign in (-1, 1)]
        found = search(0, tf.constant([0, 1]), *tree([*moves, last]), gumbel_scale=0)
        self.assertAllEqual(found.action, [0, 1])
        # Of 16 visits, one stops at the value 0, one tries -1, and 14 take the 1.
        self.assertAllClose(found.q_values, [[0.2, -13 / 16], [0.2, 13 / 16]])

    def test_nothing_after_an_end_counts(self):
        moves = [[(1, 1, 0), (1, 2, 0)], [(1, 1e9, 1)] * 2]
        functions = tree(moves, values=[0, np.nan])
        found = ops.gumbel_search(0, tf.constant([0]), *functions, 8)
        self.assertAllEqual(found.q_values, [[1, 2]])

    def test_without_returns_to_go_by_it_samples_the_prior(self):
        prior = [0.6, 0.3, 0.1]
        functions = tree([[(0, 0, 0)] * 3], np.log(prior))
        found = ops.gumbel_search(0, tf.zeros(4000, tf.int32), *functions, 4)
        self.assertAllClose(np.bincount(found.action) / 4000, prior, atol=0.03)

    def test_a_random_step_is_drawn_anew_at_every_visit_and_depth(self):
        # Action 0 pays nothing and ends. Action 1 leads to a state whose gamble pays 1
        # or, one time in four, -7: it is worth -1, though most draws look good.
        def step(state, action, seed):
            lost = utils.random_uniform(seed, state.shape) < 0.25
            reward = tf.where(state == 1, tf.where(lost, -7.0, 1.0), 0.0)
            return state + 1, reward, tf.cast((state == 0) & (action == 1), tf.float32)

        def evaluate(state):
            mask = tf.stack([state == 0, state >= 0], 1)
            return tf.zeros([500, 2]), tf.zeros([500]), mask

        roots = tf.zeros(500, tf.int32)
        found = search(0, roots, evaluate, step, 200, gumbel_scale=0, stochastic=True)
        self.assertNear(found.q_values[:, 1].mean(), -0.99, 0.05)
        self.assertNear(found.q_values[:, 1].std(), 12**0.5 / 10, 0.05)
        self.assertLess(found.action.mean(), 0.02)

    def test_other_outcomes_than_the_first_are_not_searched_as_if_they_were_it(self):
        # A coin leads to state 1 or 2, each of which pays its number and ends.
        def step(state, action, seed):
            coin = 1 + utils.random_integers(seed, state.shape, 2)
            return coin, tf.cast(state, tf.float32), tf.cast(state == 0, tf.float32)

        def evaluate(state):
            return tf.zeros([200, 1]), tf.cast(state, tf.float32), None

        found = search(0, tf.zeros(200, tf.int32), evaluate, step, 100, stochastic=True)
        self.assertAllClose(found.q_values, np.full([200, 1], 1.5), atol=0.2)


class MctxAgreementTest(support.TestCase):
    @parameterized.named_parameters(
        *((name, name, False) for name in CASES),
        ("drawing_outcomes_changes_nothing", "two_players", True),
    )
    def test_agrees(self, name, stochastic):
        case = CASES[name]
        with np.load(REFERENCE) as file:
            theirs = {
                x: file[f"{name}/{x}"] for x in (*ops.SearchOutput._fields, "gumbel")
            }
        ours = search(
            0,
            tf.range(case.roots),
            *model(case.tables()),
            case.simulations,
            max_actions=case.max_actions,
            gumbel=theirs["gumbel"],
            stochastic=stochastic,
        )
        self.assertAllEqual(ours.visits, theirs["visits"])
        self.assertAllEqual(ours.action, theirs["action"])
        self.assertAllClose(ours.weights, theirs["weights"], atol=1e-5)
        visited = ours.visits > 0
        self.assertAllClose(
            ours.q_values[visited], theirs["q_values"][visited], atol=1e-5
        )


class ErrorsTest(support.TestCase):
    @parameterized.parameters(
        ({"num_simulations": 0}, "num_simulations: expected a Python integer"),
        (
            {"num_simulations": 10**6},
            r"num_simulations: expected a number in \[1, 16384",
        ),
        ({"gumbel": np.zeros([1, 3])}, r"gumbel: expected shape \[1, 2\]"),
        ({"evaluate": lambda x: (x, x)}, r"return \(logits, value, mask\)"),
        (
            {"evaluate": lambda x: ([[0.0]], [[0.0]], None)},
            r"value: expected shape \[1\]",
        ),
        (
            {"step": lambda *_: ({"a": 0}, 0, 0)},
            "the state from step: expected a single",
        ),
        ({"step": lambda x, *_: (x, 0.0, x)}, r"reward: expected shape \[1\]"),
    )
    def test_names_what_is_wrong(self, changes, message):
        evaluate, step = tree([[(0, 0, 0)] * 2])
        arguments = {"evaluate": evaluate, "step": step} | changes
        with self.assertRaisesRegex(utils.SestetError, message):
            ops.gumbel_search(0, tf.constant([0]), **arguments)
