"""A new run that starts from the weights of another."""

import functools
import operator
import shutil

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, networks, training, utils
from sestet.utils.variables import checkpoint_names
from tests.releases import cases, uses
from tests.training import fakes

WALK = "tests.training.fakes:Walk"
SPECS = fakes.Walk.observation_spec, fakes.Walk.action_spec
REPLAY = agents.ReplaySettings(
    capacity=100, batch_size=8, warmup_steps=8, steps_per_update=4
)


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


class WarmStartTest(fakes.QuickCase):
    @classmethod
    def setUpClass(cls):
        """Trains a run whose best evaluation is not its last."""
        super().setUpClass()
        cls.enterClassContext(fakes.without_policies())
        env = envs.load(fakes.Walk, 4)
        settings = {"eval_every": 16, "eval_episodes": 1, "eager": True}
        trainer = fakes.trainer(dqn, env, cls.shared, **settings)
        trainer.run(16)
        cls.best = values(trainer.agent)
        trainer.eval_every = 0
        trainer.run(32)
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
            agents.A2C, encoder=encoder(), hidden_sizes=(3,), rollout_length=4, seed=1
        )
        trainer = fakes.trainer(make, envs.load(fakes.Walk, 4), eager=True)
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
        trainer.run(32)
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


def outputs(agent, observation):
    """The greedy actions, and the log-probabilities of some fixed ones."""
    state = agent.initial_state(len(tf.nest.flatten(observation)[0]))
    action = agent.act(observation, state, 0, greedy=True)[0]
    return action, agent.log_prob(observation, state, tf.zeros_like(action))


class OtherAlgorithmTest(fakes.QuickCase):
    """BC's default layers have ReLU, and those of on-policy agents tanh."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.observation, cls.trained = fakes.Walk(32).reset(0)[1], {}
        for name, more in (
            ("BC", {"replay": REPLAY}),
            ("A2C", {"rollout_length": 2}),
        ):
            more |= {"hidden_sizes": (4, 3), "learning_rate": 0.1}
            make = functools.partial(getattr(agents, name), **more)
            trainer = fakes.trainer(make, fakes.Walk(4), cls.shared / name, eager=True)
            trainer.run(16)
            cls.trained[name] = trainer.agent

    def assertActsAs(self, name, agent):
        self.assertAllClose(
            outputs(agent, self.observation),
            outputs(self.trained[name], self.observation),
        )

    @parameterized.parameters(
        ("BC", "PPO"), ("BC", "A2C"), ("BC", "VMPO"), ("A2C", "PPO")
    )
    def test_the_policy_is_taken(self, old, new):
        agent = getattr(agents, new)(*SPECS, hidden_sizes=(4, 3), seed=1)
        training.warm_start(agent, self.shared / old)
        self.assertActsAs(old, agent)
        if old == "A2C":  # Its critic fits too.
            self.assertAllClose(values(agent), values(self.trained[old]))

    def test_an_optimiser_of_the_users_trains_the_new_layers(self):
        optimizer = snt.optimizers.Momentum(0.1, 0.9)
        agent = agents.A2C(
            *SPECS, hidden_sizes=(4, 3), rollout_length=2, optimizer=optimizer
        )
        training.warm_start(agent, self.shared / "BC")
        before = outputs(agent, self.observation)[1]
        training.Trainer(agent, fakes.Walk(4), eager=True, eval_every=0).run(8)
        self.assertNotAllClose(outputs(agent, self.observation)[1], before)
        self.assertLen(optimizer.accumulated_momentum, len(agent.trainable_variables))

    def test_other_sizes_are_named(self):
        with self.assertRaisesRegex(utils.SestetError, r"has hidden_sizes=\(4, 3\)"):
            training.warm_start(agents.PPO(*SPECS), self.shared / "BC")

    def test_weights_that_fit_but_act_otherwise_are_refused(self):
        run, specs = uses.folder_of("0.2.0/TD3") / "run", cases.Drift
        specs = specs.observation_spec, specs.action_spec
        same = {"hidden_sizes": (4,), "distribution": "squashed_normal"}
        for change in ({"activation": "tanh"}, {"distribution": "normal"}):
            agent = agents.PPO(*specs, **same | {"activation": "relu"} | change)
            before = arrays(checkpoint_names.weights(agent))
            with self.assertRaisesRegex(utils.SestetError, "PPO acts differently"):
                training.warm_start(agent, run)
            self.assertSameBits(before, arrays(checkpoint_names.weights(agent)))
        training.warm_start(agent := agents.PPO(*specs, **same), run)
        observations = uses.stored_observations("0.2.0/TD3", cases.PLAIN)
        self.assertAllClose(
            [agent.act(x, {}, 0, greedy=True)[0] for x in observations],
            uses.stored("0.2.0/TD3", "exported")["last/greedy/0"],
        )

    def test_the_command_line_starts_from_a_run_once(self):
        def train(*words):
            words += "--run_dir", run, "--num_envs=2", "--eager"
            settings = "A2C.rollout_length=2", "Trainer.eval_every=0"
            return fakes.sestet("train", "a2c", WALK, *words, *fakes.params(*settings))

        self.enterContext(fakes.without_policies())
        run = self.folder / "run"
        first = shutil.copytree(self.shared / "BC", self.folder / "first")
        self.assertRefused(train("--best"), "--best needs --start_from")
        words = "--steps=4", "--start_from", first, "--freeze_normalizer"
        self.assertEqual(train(*words, "--gin_param=A2C.learning_rate=0.0").status, 0)
        first.rename(self.folder / "gone")
        self.assertIn("at step 8", train("--steps=8").out)
        training.restore(agent := agents.A2C(*SPECS, hidden_sizes=(4, 3)), run)
        self.assertActsAs("BC", agent)
