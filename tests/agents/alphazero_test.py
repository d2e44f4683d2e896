"""AlphaZero's targets, loss and search, on numbers that are known."""

from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, envs, networks, ops, utils
from sestet.testing.rollouts import collect
from sestet.utils import nests
from tests.agents import support


def for_env(env, agent_class=agents.AlphaZero, **settings):
    return support.make(agent_class, env.action_spec, env.observation_spec, **settings)


def with_extras(batch, **extras):
    given = {k: tf.constant(x, batch.extras[k].dtype) for k, x in extras.items()}
    return batch._replace(extras=batch.extras | given)


class UpdateTest(support.TestCase):
    def test_returns_are_the_movers_and_stop_where_the_search_was_left(self):
        # Three moves in four games, by the first, the second and the first player.
        # Game 0 ends with the first player's win, 1 goes on, 2 has a random second
        # move, and 3 is cut off after its first.
        agent = support.make(agents.AlphaZero, discount=0.5, trace_decay=0.75)
        nowhere = np.zeros([3, 4], bool)
        won, random, cut = (nowhere.copy() for _ in range(3))
        won[2, 0] = random[1, 2] = cut[0, 3] = True
        batch = support.batch_for(
            agent, 3, 4, reward=[[1], [2], [4]], terminated=won, truncated=cut
        )
        batch = with_extras(
            batch,
            side=nowhere + np.float32([[1], [-1], [1]]),
            value=nowhere + np.float32([[8], [-16], [32]]),
            followed=~random,
        )

        def mixed(value, reward, later):  # All for the first player.
            return 0.25 * value + 0.75 * (reward + 0.5 * later)

        third = np.array([mixed(32, 4, 0), 32, 32, 32])
        second = np.where(random[1], 16, mixed(16, 2, third))
        first = np.where(cut[0], 8, mixed(8, 1, second))
        self.assertAllClose(agent.returns(batch), [first, -second, third])

    def test_the_loss_is_a_divergence_and_an_error_in_units_of_the_returns(self):
        constant = {"actor": support.Constant(), "critic": support.Constant()}
        agent = support.make(agents.AlphaZero, trace_decay=1, value_cost=3, **constant)
        support.set_biases(agent, np.log([0.5, 0.25, 0.25]))
        support.set_biases(agent, [0.5])
        batch = support.batch_for(agent, 1, 2, reward=100, terminated=True)
        batch = with_extras(batch, policy=[[[0, 0.5, 0.5]] * 2], side=[[1, -1]])
        metrics = support.update(agent, batch, weights=[1, 3])
        self.assertAllClose(metrics["policy_loss"], 2 * np.log(2))
        self.assertAllClose(metrics["value_loss"], (0.5**2 + 3 * 1.5**2) / 4)
        self.assertAllClose(metrics["loss"], 2 * np.log(2) + 3 * metrics["value_loss"])
        self.assertAllClose(agent.value(np.zeros([1, 2]), {}), [50], atol=0.2)

    def test_a_position_is_learned_in_each_symmetric_form_with_its_policy(self):
        class Watched(agents.AlphaZero):
            def loss(self, minibatch):
                seen.append(nests.merge_time(minibatch.batch))
                return super().loss(minibatch)

        # A stone in a corner, and a policy for a cell beside it: 8 forms in all.
        env, cells = envs.load("TicTacToe-v0"), np.eye(9, dtype=np.int32)
        simulator = env.simulator()
        board = tf.constant(cells[0].reshape(1, 3, 3))
        one = simulator.observe({"board": board, "player": tf.ones([1], tf.int32)})
        rows = tf.nest.map_structure(lambda x: np.repeat([x], 100, 1), one)
        for symmetries, count in (True, 8), (False, 1):
            seen, tiny = [], networks.BoardEncoder(1, 1, 1)
            agent = for_env(env, Watched, symmetries=symmetries, encoder=tiny)
            agent.simulator = simulator
            batch = support.batch_for(
                agent, 1, 100, observation=rows, next_observation=rows
            )
            support.update(agent, with_extras(batch, policy=[[cells[1]] * 100]))
            stones = np.argmin(seen[0].observation["action_mask"], 1)
            moves = np.argmax(seen[0].extras["policy"], 1)
            self.assertLen(set(zip(stones, moves, strict=True)), count)
            self.assertContainsSubset(abs(stones - moves), {1, 3})

    def test_it_does_not_learn_from_moves_that_were_not_searched(self):
        agent = support.make(agents.AlphaZero)
        with self.assertRaisesRegex(utils.SestetError, "Collect with `plan`"):
            support.update(agent, support.batch_for(agent, extras=()))


class Coin(envs.GraphEnvironment):
    """Pays 1 for calling a coin that the step tosses, and 1 for one that lies ready."""

    observation_spec = utils.Spec([1])
    action_spec = utils.Spec([2], tf.int32, 0, 1, categorical=True)
    max_episode_steps = 1

    def initial(self, seed):
        return utils.random_integers(seed, [self.num_envs], 2)

    def redraw(self, state, seed):
        return self.initial(seed)

    def observe(self, state):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        right = tf.equal(action, tf.stack([self.initial(seed), state], 1))
        return state, tf.reduce_sum(tf.cast(right, tf.float32), 1), state >= 0


class PlanTest(support.TestCase):
    def test_an_untrained_search_takes_a_win_and_blocks_a_loss_from_both_seats(self):
        env = envs.load("TicTacToe-v0", 600)
        settings = {"critic": support.Constant(), "discount": 1.0, "epsilon": 0.3}
        agent = for_env(env, encoder=networks.BoardEncoder(2, 1, 4), **settings)
        boards = [
            [1, 1, 0, -1, -1, 1, 0, -1, 0],  # The first player wins at 2.
            [1, 1, 0, -1, -1, 0, 1, -1, 1],  # The second wins at 5.
            [1, -1, 1, 1, -1, -1, 0, 1, 0],  # The second draws at 6, and else loses.
        ]
        board = np.int32(boards * 200).reshape(-1, 3, 3)
        state = {"board": board, "player": np.int32([0, 1, 1] * 200)}
        simulator = env.simulator()
        plan = tf.function(lambda: agent.plan(simulator, state, 0), autograph=False)
        action, extras = tf.nest.map_structure(np.asarray, plan())
        best, first = np.tile([2, 5, 6], 200), nests.index(extras, slice(3))
        self.assertAllEqual(first["policy"].argmax(1), [2, 5, 6])
        self.assertAllEqual(first["value"], [1, 1, 0])
        self.assertAllEqual(first["side"], [1, -1, -1])
        self.assertGreater(np.mean((action == best) == extras["followed"]), 0.97)
        self.assertAllEqual(board.reshape(-1, 9)[np.arange(600), action], [0] * 600)
        self.assertNear(1 - extras["followed"].mean(), 0.3 * (2 / 3 + 1) / 3, 0.05)

    def test_it_plays_with_its_own_number_of_simulations_and_seed(self):
        env = Coin(400)
        agent = for_env(env, num_simulations=1, eval_simulations=2)
        agent.simulator = env.simulator()
        # It is the seed that an episode from the seed 0 is most likely to begin with.
        coins = env.initial(utils.split_seed(0)[0])
        with mock.patch.object(ops, "gumbel_search") as search:
            search.return_value.action = tf.zeros([400], tf.int32)
            agent.search(coins)
        _, roots, _, _, simulations = search.call_args.args
        self.assertEqual(simulations, 2)
        self.assertNear(np.mean(roots == coins), 0.5, 0.1)

    def test_the_search_foresees_no_draw_of_the_real_episode(self):
        env = Coin(400)
        batch, _ = collect(for_env(env, num_simulations=4, epsilon=0.0), env, 1)
        self.assertNear(np.mean(batch.reward), 1, 0.12)


class SettingsTest(support.TestCase):
    def test_boards_get_the_residual_encoder(self):
        mask = {"action_mask": utils.Spec([3], tf.bool)}
        for spec, suits in (
            ({"observation": utils.Spec([6, 7, 2], tf.bool)} | mask, True),
            (utils.Spec([19, 19, 17]), True),
            (utils.Spec([84, 84, 4], tf.uint8), False),
            (utils.Spec([3, 3, 1], tf.int32, 0, 2, categorical=True), False),
            ({"observation": support.VECTOR} | mask, False),
        ):
            self.assertEqual(networks.BoardEncoder.suits(spec), suits, spec)
        agent = for_env(envs.load("TicTacToe-v0"))
        kernels = [v for v in agent.trainable_variables if v.shape.rank == 4]
        self.assertLen(kernels, 5)
        self.assertFalse(agent.data_request.convolves)  # Its loop stays compiled.

    def test_what_it_cannot_search_is_refused(self):
        many = utils.Spec([15], tf.int32, 0, 1, categorical=True)
        for arguments, message in (
            ({"action_spec": support.LEVELS}, "needs discrete actions"),
            ({"action_spec": many}, "at most 16,384 combinations.*32,768"),
            ({"recurrent": True}, "recurrent must be False"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                support.make(agents.AlphaZero, **arguments)
        with self.assertRaisesRegex(utils.SestetError, r"env.simulator\(\)"):
            support.make(agents.AlphaZero).search(tf.zeros([1]))
