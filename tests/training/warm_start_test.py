"""A new run that starts from the weights of another."""

import functools
import operator

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, networks, training, utils
from sestet.utils.variables import checkpoint_names
from tests.training import fakes

WALK = "tests.training.fakes:Walk"
SPECS = fakes.Walk.observation_spec, fakes.Walk.action_spec
REPLAY = agents.ReplaySettings(capacity=100, batch_size=8, warmup_steps=8)


def encoder(width=4):
    return snt.Sequential([operator.itemgetter("position"), networks.MLP([width])])


def dqn(*specs, width=4, **settings):
    settings |= {"encoder": encoder(width), "hidden_sizes": (8,), "replay": REPLAY}
    return agents.DQN(*specs or SPECS, **settings)


def values(agent):
    observation = {
        "action_mask": np.ones([2, 3], bool),
        "position": np.float32([[-0.5], [0.7]]),
    }
    return agent.value(observation, {}).numpy()


def arrays(variables, word=""):
    return {name: x.numpy() for name, x in variables.items() if word in name}


class WarmStartTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        """Trains a run whose best evaluation is not its last."""
        super().setUpClass()
        env = envs.load(fakes.Walk, 4)
        trainer = fakes.trainer(dqn, env, cls.shared, eval_every=40, eval_episodes=1)
        trainer.run(40)
        cls.best = values(trainer.agent)
        trainer.eval_every = 0
        trainer.run(80)
        cls.agent = trainer.agent

    def test_weights_come_and_all_else_is_fresh(self):
        agent = dqn(seed=1, learning_rate=0.5)
        training.warm_start(agent, self.shared)
        self.assertAllEqual(values(agent), values(self.agent))
        self.assertEqual(agent.steps, 0)
        (optimizer,) = agent.data_request.optimizers
        moments = arrays(
            checkpoint_names.everything(agent), "/mean" + checkpoint_names.OF
        )
        self.assertEqual({bool(x.any()) for x in moments.values()}, {False})
        self.assertEqual(optimizer.count, 0)
        inputs = tf.ones([1, agent.trunk.size])
        self.assertAllEqual(agent.target.critics(inputs), agent.critics(inputs))

    def test_the_best_weights(self):
        agent = dqn(seed=1)
        training.warm_start(agent, self.shared, best=True)
        self.assertAllEqual(values(agent), self.best)
        self.assertNotAllClose(self.best, values(self.agent))

    def test_the_encoder_alone_serves_another_agent_and_stays_normalised_as_it_was(
        self,
    ):
        make = functools.partial(
            agents.A2C, encoder=encoder(), hidden_sizes=(3,), seed=1
        )
        trainer = fakes.trainer(make, envs.load(fakes.Walk, 4))
        own, theirs = (
            checkpoint_names.weights(trainer.agent),
            checkpoint_names.weights(self.agent),
        )
        heads = {k: x for k, x in arrays(own).items() if "encoder" not in k}
        training.warm_start(
            trainer.agent, self.shared, encoder_only=True, freeze_normalizer=True
        )
        self.assertSameBits(heads, {name: own[name].numpy() for name in heads})
        network = arrays(theirs, "encoder/network")
        self.assertSameBits(network, arrays(own, "encoder/network"))
        trainer.run(64)
        mean = arrays(theirs, "normalizer/mean")
        self.assertSameBits(mean, arrays(own, "normalizer/mean"))
        self.assertNotAllClose(network, arrays(own, "encoder/network"))

    def test_a_mismatch_names_the_layer_and_changes_nothing(self):
        agent = dqn(width=5)
        before = arrays(checkpoint_names.weights(agent))
        with self.assertRaisesRegex(
            utils.SestetError, r"its \S+/w has the shape \[4, 8\], not \[5, 8\]"
        ):
            training.warm_start(agent, self.shared)
        self.assertSameBits(before, arrays(checkpoint_names.weights(agent)))

    def test_the_command_line_starts_from_a_run_once(self):
        def train(run_dir, *words):
            bindings = "A2C.hidden_sizes=(4,)", "Trainer.xla=False"
            words = *words, *fakes.params(*bindings, "Trainer.eval_every=0")
            return fakes.sestet("train", "a2c", WALK, "--run_dir", run_dir, *words)

        def weights(run_dir):
            agent = agents.A2C(*SPECS, hidden_sizes=(4,))
            training.restore(agent, run_dir)
            return arrays(checkpoint_names.weights(agent), "/w")

        first, second = self.folder / "first", self.folder / "second"
        self.assertRefused(train(first, "--best"), "--best needs --start_from")
        train(first, "--steps=1")
        still = "--steps=1", "--seed=3", "--gin_param=A2C.learning_rate=0.0"
        self.assertEqual(train(second, "--start_from", first, *still).status, 0)
        self.assertSameBits(weights(first), weights(second))
        first.rename(self.folder / "gone")
        self.assertIn("at step 256", train(second, "--steps=256").out)
