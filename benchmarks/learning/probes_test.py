"""Every public agent passes `testing.AgentTestCase`, with a recurrent core.

To list another agent, add a class like those at the end of this file.
"""

import sonnet as snt
import tensorflow as tf

from sestet import agents, networks, testing

ON_POLICY = {"hidden_sizes": (32, 32), "rollout_length": 6}
BOLD = {"alpha": 3.0}
OFF_POLICY = {
    "hidden_sizes": (32, 32),
    "replay": agents.ReplaySettings(
        capacity=8192, batch_size=48, warmup_steps=64, steps_per_update=16
    ),
    "burn_in": 1,
    "sequence_length": 3,
    "target_rate": 0.2,
}


def without(settings, name):
    return {key: x for key, x in settings.items() if key != name}


class Listed:
    """Makes `agent_class` with `settings`, and a learning rate that falls to 0."""

    agent_class = None
    settings = None
    learning_rate = 1e-2
    actions = "mixed"
    recurrent = True
    steps = 32_000

    def make_agent(self, observation_spec, action_spec, discount):
        return self.agent_class(
            observation_spec,
            action_spec,
            discount=discount,
            recurrent=self.recurrent,
            learning_rate=agents.LinearSchedule(self.learning_rate, 0, self.steps),
            **self.settings,
        )


class PPOTest(Listed, testing.AgentTestCase):
    agent_class = agents.PPO
    settings = ON_POLICY | {"epochs": 1, "minibatch_size": 48, "entropy_cost": 0.02}
    learning_rate, steps = 2.5e-3, 200_000


class A2CTest(Listed, testing.AgentTestCase):
    agent_class = agents.A2C
    settings = ON_POLICY
    learning_rate, steps = 5e-3, 200_000


class IMPALATest(Listed, testing.AgentTestCase):
    agent_class = agents.IMPALA
    settings = ON_POLICY
    learning_rate, steps = 5e-3, 200_000


class VMPOTest(Listed, testing.AgentTestCase):
    agent_class = agents.VMPO
    # With no entropy bonus, the policy can settle before it has learned to recall. With
    # one to the end, its levels stay vague.
    settings = ON_POLICY | {
        "epochs": 1,
        "minibatch_size": None,
        "entropy_cost": agents.LinearSchedule(0.1, 0, 160_000),
    }
    learning_rate, steps, num_envs = 5e-3, 320_000, 32


class DQNTest(Listed, testing.AgentTestCase):
    agent_class = agents.DQN
    settings = OFF_POLICY
    actions, steps = "discrete", 16_000


class C51Test(Listed, testing.AgentTestCase):
    agent_class = agents.C51
    settings = OFF_POLICY | {"num_atoms": 15, "min_value": -2, "max_value": 12}
    actions, steps = "discrete", 16_000


class SACTest(Listed, testing.AgentTestCase):
    agent_class = agents.SAC
    settings = OFF_POLICY | {
        "entropy": agents.EntropySettings(continuous_target=-0.5, learning_rate=0.01)
    }


class TQCTest(Listed, testing.AgentTestCase):
    agent_class = agents.TQC
    settings = SACTest.settings | {
        "num_quantiles": 5,
        "dropped_quantiles": 1,
        "distribution": "state_dependent",
        "noise_period": 2,
    }


class CrossQTest(Listed, testing.AgentTestCase):
    agent_class = agents.CrossQ
    learning_rate, steps = 5e-3, 64_000

    @property
    def settings(self):
        # Plain batch norm is too noisy for exact levels, so the warm-up is short.
        # It also magnifies rounding, so that among this many units a ReLU may be on in
        # one mode and off in the other. `tests/agents/conformance_test.py` compares the
        # modes on the default critic, with its ReLUs.
        critic = networks.BatchRenormMLP((48, 48), warmup=100, activation=tf.nn.elu)
        return without(SACTest.settings, "target_rate") | {"critic": critic}


class QRDQNTest(Listed, testing.AgentTestCase):
    agent_class = agents.QRDQN
    settings = OFF_POLICY | {"num_quantiles": 5, "normalize_rewards": True}
    actions, steps = "discrete", 16_000


class PQNTest(Listed, testing.AgentTestCase):
    agent_class = agents.PQN
    settings = ON_POLICY | {"epochs": 1, "minibatch_size": 48}
    actions, learning_rate, steps = "discrete", 5e-3, 200_000


class AlphaZeroTest(Listed, testing.AgentTestCase):
    agent_class = agents.AlphaZero
    settings = ON_POLICY | {"num_simulations": 8, "minibatch_size": 48}
    actions, recurrent, learning_rate = "discrete", False, 5e-3


class SARSATest(Listed, testing.AgentTestCase):
    agent_class = agents.SARSA
    settings = OFF_POLICY
    actions = "continuous"


class TD3Test(Listed, testing.AgentTestCase):
    agent_class = agents.TD3
    settings = OFF_POLICY | {"noise_stddev": 0.3}
    actions = "continuous"


class MPOTest(Listed, testing.AgentTestCase):
    agent_class = agents.MPO
    settings = OFF_POLICY | {"num_samples": 6}
    steps = 48_000


class HIDIOTest(Listed, testing.AgentTestCase):
    agent_class = agents.HIDIO
    steps = 48_000
    _value_period = 2

    @property
    def settings(self):
        # The probes ask for exact levels: a linear discriminator makes the skills span
        # them all, and the worker settles before the scheduler narrows.
        return {
            "hidden_sizes": (32, 32),
            "replay": OFF_POLICY["replay"],
            "skill_length": self._value_period,
            "skill_size": 3,
            "skill_type": "action",
            "discriminator": snt.Linear(3, w_init=snt.initializers.Zeros()),
            "scheduler_settings": {
                "entropy": agents.EntropySettings(
                    continuous_target=-1.5, initial_temperature=0.5, learning_rate=2e-3
                ),
                "sequence_length": 3,
                "target_rate": 0.2,
            },
            "worker_settings": {
                "entropy": agents.EntropySettings(
                    initial_temperature=0.01, learning_rate=0
                ),
                "learning_rate": agents.LinearSchedule(1e-2, 0, 16_000),
                "sequence_length": 1,
                "target_rate": 0.2,
            },
        }


class IQLTest(Listed, testing.AgentTestCase):
    agent_class = agents.IQL
    settings = OFF_POLICY | {"normalize_rewards": False}


class CQLTest(Listed, testing.AgentTestCase):
    agent_class = agents.CQL
    settings = SACTest.settings | {"conservative_weight": 0.01, "num_samples": 1}


class BCTest(Listed, testing.AgentTestCase):
    """It learns only what logs show, which `logged_test.py` checks."""

    agent_class = agents.BC
    settings = without(OFF_POLICY, "target_rate")
    has_values, steps = False, 1_000
    check_best_action = check_delayed_reward = check_mixed_actions = None
    check_recall = check_masks = None


class Cases(snt.Module):
    """A one-hot of the probe and the cue."""

    def __call__(self, observation):
        probe, cue = observation["probe"], tf.cast(observation["cue"] > 0, tf.float32)
        return tf.concat([probe * cue, probe * (1 - cue)], 1)


class Bandit:
    """Only the probes of one step apply."""

    actions, recurrent, steps = "discrete", False, 4_000
    check_discounting = check_time_limit = check_delayed_reward = None

    def make_agent(self, observation_spec, action_spec, discount):
        more = {"encoder": Cases()} if "probe" in observation_spec else {}
        return self.agent_class(observation_spec, action_spec, **self.settings | more)


class LinUCBTest(Bandit, Listed, testing.AgentTestCase):
    agent_class = agents.LinUCB
    settings = BOLD | {"epsilon": 0.1}


class LinearThompsonTest(Bandit, Listed, testing.AgentTestCase):
    agent_class = agents.LinearThompson
    settings = BOLD


class NeuralLinearTest(Bandit, Listed, testing.AgentTestCase):
    agent_class = agents.NeuralLinear
    settings = BOLD | {"memory_size": 4096, "rollout_length": 4}


class OnPolicySARSATest(testing.AgentTestCase):
    """The other side of each of SARSA's switches from that in `SARSATest`."""

    actions = "continuous"
    steps = 200_000
    # The recurrent, stochastic SARSA goes through these, on the same code.
    check_host_equals_graph = check_no_retracing = check_eager_equals_compiled = None

    def make_agent(self, observation_spec, action_spec, discount):
        return agents.SARSA(
            observation_spec,
            action_spec,
            discount=discount,
            replay=None,
            rollout_length=8,
            deterministic=True,
            dqda_clipping=1.0,
            noise_stddev=0.4,
            hidden_sizes=(32, 32),
            target_rate=0.2,
            learning_rate=agents.LinearSchedule(5e-3, 0, self.steps),
        )
