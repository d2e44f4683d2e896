"""Agents at the edges of their arithmetic."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, testing, utils
from tests.agents import support
from tests.agents.support import (
    Constant,
    batch_for,
    each,
    make,
    set_biases,
    update,
)

MASKED = {"vector": support.VECTOR, "action_mask": utils.Spec((3,), tf.int8, 0, 1)}


def masked(*outer, mask):
    flags = np.broadcast_to(np.int8(mask), (*outer, 3))
    return {"vector": np.zeros((*outer, 2), np.float32), "action_mask": flags}


def fixed_dqn(**settings):
    """Q = (5, 1, 0) in every state."""
    agent = make(
        agents.DQN, None, MASKED, critic=Constant(), dueling=False, n_step=1, **settings
    )
    set_biases(agent, [5.0, 1.0, 0.0])
    return agent


class MinibatchTest(support.AgentsCase):
    def test_the_33rd_sample_is_not_zeroed(self):
        """Each row has an input of its own, whose weights only its advantage moves."""
        agent = make(
            agents.PPO,
            support.CHOICE,
            utils.Spec((33,)),
            hidden_sizes=(),
            minibatch_size=32,
            normalize_observations=False,
        )
        rows = np.eye(33, dtype=np.float32)[:, None]
        batch = batch_for(agent, 33, 1, observation=rows, next_observation=rows)
        (weights,) = [v for v in agent.trainable_variables if v.shape == [33, 3]]
        before = weights.numpy()
        self.assertEqual(update(agent, batch)["gradient_steps"], 2)
        self.assertAllInRange(np.abs(weights - before).max(1), 1e-4, 1e-2)

    def test_vmpo_takes_33_samples_in_two_finite_steps(self):
        agent = make(agents.VMPO, minibatch_size=32)
        metrics = update(agent, batch_for(agent, 33, 1))
        self.assertEqual(
            (metrics["gradient_steps"], metrics["skipped_fraction"]), (2, 0)
        )

    def test_a_lone_advantage_is_not_normalised_away(self):
        agent = make(agents.PPO, normalize_rewards=False)
        batch = batch_for(agent, 1, 1, reward=3, terminated=True)
        advantage = 3 - support.values_of(agent, batch.observation).item()
        self.assertNear(update(agent, batch)["policy_loss"], -advantage, 1e-5)

    def test_the_first_ratio_is_one_under_observation_normalisation(self):
        agent = make(agents.PPO, minibatch_size=None)
        matrices = [v for v in agent.trainable_variables if v.shape.rank == 2]
        for variable in matrices:  # A policy that depends much on its input.
            variable.assign(variable / np.abs(variable).max())
        for shift in (0, 5, -20):
            rows = (
                np.random.default_rng(0).normal(shift, 3, (4, 6, 2)).astype("float32")
            )
            metrics = update(agent, batch_for(agent, observation=rows))
            self.assertAllClose([metrics["ratio"], metrics["kl"]], [1, 0], atol=1e-5)


class MaskTest(support.AgentsCase):
    def test_epsilon_is_shared_among_the_allowed_actions(self):
        action = fixed_dqn(epsilon=0.2).act(masked(20_000, mask=[0, 1, 1]), {}, 0)[0]
        shares = np.bincount(action, minlength=3) / 20_000
        self.assertEqual(shares[0], 0)
        self.assertAllClose(shares, [0, 0.9, 0.1], atol=0.01)

    def test_targets_use_the_mask_of_the_next_state(self):
        for double in (True, False):
            agent = fixed_dqn(discount=0.5, double=double)
            batch = batch_for(
                agent,
                1,
                3,
                observation=masked(1, 3, mask=[0, 0, 1]),
                next_observation=masked(1, 3, mask=[[1, 1, 1], [0, 1, 1], [0, 0, 1]]),
                reward=1,
            )
            self.assertAllClose(agent.update(batch, {}, 0).priorities, [3.5, 1.5, 1])

    @each([agents.SAC, agents.MPO])
    def test_critics_bootstrap_from_allowed_actions_only(self, agent_class):
        agent = make(
            agent_class,
            support.CHOICE,
            MASKED,
            critic=Constant(),
            discount=0.5,
            n_step=1,
        )
        set_biases(agent, [5.0, 1.0, 0.0])
        if agent_class is agents.MPO:  # The same values, from a duelling critic.
            set_biases(agent, [2.0, 5.0, 1.0, 0.0])
        batch = batch_for(
            agent,
            1,
            2,
            observation=masked(1, 2, mask=[0, 0, 1]),
            next_observation=masked(1, 2, mask=[[1, 0, 0], [0, 1, 0]]),
            reward=1,
        )
        self.assertAllClose(agent.update(batch, {}, 0).priorities, [3.5, 1.5])

    def test_c51_bootstraps_from_allowed_actions_only(self):
        atoms = {"num_atoms": 2, "min_value": 0, "max_value": 1, "dueling": False}
        agent = make(
            agents.C51, None, MASKED, critic=Constant(), discount=1, n_step=1, **atoms
        )
        probabilities = np.float32([[0.1, 0.9], [0.6, 0.4], [0.8, 0.2]])
        set_biases(agent, np.log(probabilities).ravel())
        batch = batch_for(
            agent,
            1,
            2,
            observation=masked(1, 2, mask=[0, 0, 1]),
            next_observation=masked(1, 2, mask=[[1, 1, 1], [0, 1, 1]]),
            reward=0,
        )
        expected = -probabilities[:2] @ np.log(probabilities[2])
        self.assertAllClose(agent.update(batch, {}, 0).priorities, expected)

    @each(support.ON_POLICY)
    def test_entropy_and_kl_leave_out_masked_actions(self, agent_class):
        agent = make(agent_class, support.CHOICE, MASKED, actor=Constant())
        rows = masked(4, 6, mask=[0, 1, 1])
        batch = batch_for(agent, observation=rows, next_observation=rows)
        set_biases(agent, [9.0, 0.0, 0.0])  # Only the masked action's logit moves.
        metrics = update(agent, batch)
        self.assertNear(metrics["entropy"], np.log(2), 1e-6)
        for name in {"kl", "kl_discrete", "ratio_deviation"} & set(metrics):
            self.assertNear(metrics[name], 0, 1e-6)


class ExtremesTest(support.AgentsCase):
    def test_c51_puts_terminal_rewards_on_the_right_atoms(self):
        atoms = {"num_atoms": 11, "min_value": -5, "max_value": 5, "dueling": False}
        agent = make(agents.C51, critic=Constant(), n_step=1, **atoms)
        probabilities = np.arange(1, 12, dtype=np.float32) / 66
        set_biases(agent, np.tile(np.log(probabilities), 3))
        batch = batch_for(agent, 1, 3, reward=[0, 2, 9], terminated=True)
        expected = -np.log(probabilities[[5, 7, 10]])
        self.assertAllClose(agent.update(batch, {}, 0).priorities, expected)

    @each(support.ON_POLICY + support.Q_ACTOR_CRITICS)
    def test_a_mean_of_20_and_a_log_deviation_of_100(self, agent_class):
        space = utils.Spec((5,), tf.float32, -1, 1)
        if agent_class in support.ON_POLICY:
            agent = make(agent_class, space, distribution="squashed_normal")
            set_biases(agent, [20.0] * 5)
            scales = [v for v in agent.trainable_variables if "log_scale" in v.name]
            self.assertNotEmpty(scales)
            for variable in scales:
                variable.assign([100.0, 100.0, 0.0, -100.0, -100.0])
        else:
            agent = make(agent_class, space)
            set_biases(agent, [20.0] * 5 + [100.0, 100.0, 0.0, -100.0, -100.0])
        batch = batch_for(agent)
        self.assertAllInRange(batch.action, -1, 1)
        self.assertEqual(np.median(batch.action), 1)
        metrics = update(agent, batch)
        self.assertTrue(np.isfinite(list(metrics.values())).all(), metrics)
        self.assertEqual(metrics["skipped_fraction"], 0)

    def test_a_run_counts_skipped_steps_and_stops_if_they_persist(self):
        class Broken(snt.Module):
            def __call__(self, inputs):
                return inputs * np.nan

        env, lines = testing.Probes(2), []
        agent = make(
            agents.A2C,
            env.action_spec,
            env.observation_spec,
            critic=Broken(),
            rollout_length=1,
        )
        with self.assertRaisesRegex(utils.SestetError, "gradients were not finite"):
            support.train(agent, env, 1000, log_every=20, callbacks=[lines.append])
        self.assertEqual([line["skipped_updates"] for line in lines[:2]], [10, 20])
