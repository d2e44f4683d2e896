"""The targets that agents learn toward, where an episode ends inside a batch."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, utils
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import arrays, batch_for, each, make, update, values_of

GAMMA = 0.9
STILL = {"discount": GAMMA, "learning_rate": 0.0, "normalize_observations": False}


class StateOnly(snt.Module):
    """A critic's hidden layer that ignores the action, so that Q(s, a) = V(s)."""

    def __call__(self, inputs):
        return 20.0 * inputs[:, :2]


def off_policy(agent_class, **settings):
    if agent_class in support.Q_LEARNERS:
        return make(agent_class, critic=StateOnly(), **STILL, **settings)
    if agent_class is agents.SAC:
        settings["entropy"] = agents.EntropySettings(initial_temperature=1e-5)
    return make(
        agent_class,
        support.LEVELS,
        critic=StateOnly(),
        num_critics=1,
        **STILL,
        **settings,
    )


def three_windows(agent):
    """Truncated after one step, terminated after one, and unbroken; greedy actions."""
    first = np.arange(3)[:, None] == 0
    batch = batch_for(
        agent,
        3,
        3,
        reward=[[1, 1, 1], [1000, 1000, 2], [1000, 1000, 3]],
        truncated=first & [True, False, False],
        terminated=first & [False, True, False],
    )
    greedy = agent.act(nests.merge_time(batch.observation), {}, 0, greedy=True)[0]
    return batch._replace(action=nests.split_time(greedy, 3, 3))


class WindowsTest(support.AgentsCase):
    @each([agents.DQN, agents.SAC, agents.MPO])
    def test_n_step_targets_stop_where_the_episode_does(self, agent_class):
        agent = off_policy(agent_class, n_step=3)
        batch = three_windows(agent)
        now = values_of(agent, batch.observation)[0]
        after = values_of(agent, batch.next_observation)
        targets = [
            1 + GAMMA * after[0, 0],
            1,
            1 + GAMMA * 2 + GAMMA**2 * 3 + GAMMA**3 * after[2, 2],
        ]
        errors = agent.update(batch, {}, 0).priorities
        self.assertAllClose(errors, np.abs(targets - now), atol=1e-3)

    def test_c51_targets_stop_where_the_episode_does(self):
        atoms = {"min_value": -10, "max_value": 10}
        three, one = (off_policy(agents.C51, n_step=n, **atoms) for n in (3, 1))
        batch = three_windows(three)
        losses = three.update(batch, {}, 0).priorities
        folded = nests.index(batch, np.s_[:1])._replace(
            reward=np.float32([[1, 1, 1 + GAMMA * 2 + GAMMA**2 * 3]]),
            next_observation=batch.next_observation.numpy()[None, [0, 0, 2], [0, 1, 2]],
        )
        discounts = np.float32([[GAMMA, GAMMA, GAMMA**3]])
        expected = one.update(folded, {}, 0, discounts=discounts).priorities
        self.assertAllClose(losses, expected)

    def test_sarsa_traces_stop_where_the_episode_does(self):
        agent = off_policy(agents.SARSA, sequence_length=3, trace_decay=0.5)
        batch = three_windows(agent)
        after = values_of(agent, batch.next_observation)
        discounts = batch.bootstrap_discount(GAMMA).numpy()
        targets = batch.reward.numpy() + discounts * after
        for t in (1, 0):
            onward = 0.5 * batch.continues[t].numpy() * (targets[t + 1] - after[t])
            targets[t] += discounts[t] * onward
        expected = np.abs(targets - values_of(agent, batch.observation)).mean(0)
        self.assertAllClose(agent.update(batch, {}, 0).priorities, expected, rtol=1e-5)

    @each(support.OFF_POLICY)
    def test_weights_scale_each_window_and_not_its_priority(self, agent_class):
        agent = make(agent_class, n_step=1, **STILL)
        batch = batch_for(agent, 1, 2)
        poisoned = batch._replace(reward=batch.reward + np.array([0, 50]))
        start = arrays(agent.variables)
        first = agent.update(batch, {}, 0, [1.0, 0.0])
        support.assign(agent.variables, start)
        second = agent.update(poisoned, {}, 0, [1.0, 0.0])
        self.assertAllClose(
            first.metrics["gradient_norm"], second.metrics["gradient_norm"]
        )
        self.assertAllClose(first.priorities[0], second.priorities[0])
        self.assertNotAllClose(first.priorities[1], second.priorities[1])

    def test_burn_in_rows_set_the_state_but_are_not_learned_from(self):
        def errors(batch):
            return agent.update(batch, agent.initial_state(2), 0).priorities

        agent = make(agents.DQN, recurrent=True, burn_in=2, n_step=1, **STILL)
        batch = batch_for(agent, 3, 2, truncated=[[0, 0], [0, 1], [0, 0]])
        early = np.float32([[1], [1], [0]])
        plain = errors(batch)
        self.assertAllEqual(errors(batch._replace(reward=batch.reward + early)), plain)
        other = errors(batch._replace(observation=batch.observation + early[..., None]))
        self.assertNotAllClose(other[0], plain[0])
        self.assertAllEqual(other[1], plain[1])  # Its episode began after the burn-in.


def v_trace(rewards, values, next_values, ratios, decay):
    """The value targets and policy advantages of one episode that is cut off."""
    ratios = np.minimum(ratios, 1.0)
    targets, advantages, correction = [], [], 0.0
    for t in reversed(range(len(rewards))):
        error = rewards[t] + GAMMA * (next_values[t] + decay * correction) - values[t]
        correction = ratios[t] * error
        targets.insert(0, values[t] + correction)
        advantages.insert(0, correction)
    return np.array([targets, advantages])


class RolloutsTest(support.AgentsCase):
    @each(support.ON_POLICY)
    def test_two_episodes_in_one_rollout_count_as_each_alone(self, agent_class):
        settings = STILL | {"normalize_rewards": False, "trace_decay": 0.8}
        if agent_class is agents.PPO:
            settings["normalize_advantages"] = False
        agent = make(agent_class, support.CHOICE, **settings)
        batch = batch_for(
            agent,
            5,
            1,
            reward=[[1], [2], [100], [50], [70]],
            truncated=np.eye(5, 1, -1),
        )
        onward = tf.roll(batch.observation, -1, 0)
        batch = batch._replace(
            next_observation=nests.select(batch.done, batch.next_observation, onward)
        )
        logits = batch.extras["parameters"]["logits"][:, 0]
        taken = np.arange(5), batch.action.numpy()[:, 0]
        log_probs, ratios = tf.nn.log_softmax(logits).numpy()[taken], np.ones(5)
        if agent_class is agents.IMPALA:
            favour = np.float32([1, -1, 0.5, 2, -0.5])[:, None] * np.eye(3)[taken[1]]
            behaviour = logits + favour.astype(np.float32)
            batch.extras["parameters"]["logits"] = behaviour[:, None]
            ratios = np.exp(log_probs - tf.nn.log_softmax(behaviour).numpy()[taken])

        values = values_of(agent, batch.observation)[:, 0]
        next_values = values_of(agent, batch.next_observation)[:, 0]
        columns = batch.reward.numpy()[:, 0], values, next_values, ratios
        targets, advantages = np.concatenate(
            [v_trace(*(x[part] for x in columns), 0.8) for part in np.s_[:2, 2:]], 1
        )
        metrics = update(agent, batch)
        self.assertAllClose(
            metrics["value_loss"], np.mean((targets - values) ** 2), 1e-5
        )
        if agent_class is not agents.VMPO:
            factors = 1.0 if agent_class is agents.PPO else log_probs
            expected = -np.mean(advantages * factors)
            self.assertAllClose(metrics["policy_loss"], expected, 1e-5)

    @each([agents.PPO, agents.IMPALA])  # A2C and VMPO find their returns as PPO does.
    def test_images_bootstrap_from_the_true_next_observation(self, agent_class):
        settings = STILL | {"normalize_rewards": False, "trace_decay": 0.0}
        spec = utils.Spec((8, 8, 1), tf.uint8)
        agent = make(agent_class, support.CHOICE, spec, **settings)
        frames = np.random.default_rng(0).integers(256, size=(5, 2, 8, 8, 1), dtype="B")
        ended = np.eye(4, 2, -1, bool) & [True, False]
        for ending in (None, "terminated", "truncated"):
            with self.subTest(ending):
                fields = {"observation": frames[:-1], "reward": 0.0}
                fields["next_observation"] = frames[1:].copy()
                if ending:
                    fields[ending], fields["next_observation"][ended] = ended, 255
                batch = batch_for(agent, 4, 2, **fields)
                errors = batch.bootstrap_discount(GAMMA) * values_of(
                    agent, batch.next_observation
                ) - values_of(agent, batch.observation)
                self.assertAllClose(
                    update(agent, batch)["value_loss"], np.mean(errors**2), 1e-4, 0
                )
