"""What a run says of itself: scores, successes, and that it has learnt nothing."""

import functools
import gc
import weakref

import gymnasium
import tensorflow as tf

from sestet import agents, envs, training, utils
from tests.training import fakes


class Timid(fakes.Scripted):
    """Takes the action that pays only when it samples."""

    def act(self, observation, state, seed, greedy=False):
        action, extras, state = super().act(observation, state, seed)
        return action * (not greedy), extras, state


class Reporting(fakes.Counter):
    """Succeeds in every fourth episode, and reports its age."""

    def step(self, action):
        *result, _ = super().step(action)
        success = {"is_success": self.total % 20 == 0} if result[2] else {}
        return *result, {"age": self.age, **success}


class Long(envs.GraphEnvironment):
    observation_spec = utils.Spec([1])
    action_spec = utils.Spec([], tf.int64, 0, 1, categorical=True)
    max_episode_steps = 30_100

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        return state, tf.ones([self.num_envs]), tf.zeros([self.num_envs], tf.bool)


class ScoresTest(fakes.QuickCase):
    def train(self, *bindings):
        words = "tests.training.reports_test:Timid", "tests.training.fakes:Counter"
        words += "--steps=80", "--eager", "--run_dir", self.folder / "lr[0.1]"
        return fakes.sestet("train", *words, *fakes.params(*bindings))

    def test_a_greedy_policy_that_is_far_worse_is_pointed_out(self):
        lines, run = self.train().out.splitlines(), self.folder / "lr[0.1]"
        self.assertEndsWith(lines[0], "is at step 80, evaluated at 0.00.")
        self.assertEndsWith(lines[1], f"sestet export '{run}' policy --best")
        self.assertRegex(lines[2], "had 5.00 in training.* --sample")
        self.assertStartsWith(fakes.sestet("eval", run).out, "Mean return 0.00")
        sampled = fakes.sestet("eval", run, "--sample")
        self.assertStartsWith(sampled.out, "Mean return 5.00")
        self.assertIn("from step 80", self.train().err)

    def test_periodic_evaluation_can_sample(self):
        lines = self.train("Trainer.eval_sample=True").out.splitlines()
        self.assertEndsWith(lines[0], "evaluated at 5.00.")
        self.assertRegex(lines[1], "best policy scored 5.00, at step 80")
        self.assertLen(lines, 2)

    def test_successes_and_named_entries_of_info_are_logged(self):
        env = envs.load(Reporting, 2, log_keys=["age"])
        options = {"log_every": 40, "eval_every": 40, "eval_env": envs.load(Reporting)}
        line = fakes.trainer(
            fakes.Scripted, env, eval_episodes=8, eager=True, **options
        ).run(40)
        names = "success_rate", "eval_success_rate", "info/age"
        self.assertEqual([line[name] for name in names], [0.25, 0.25, 3])

    def test_an_environments_own_long_limit_holds(self):
        env = envs.load(Long)
        agent = fakes.Scripted(env.observation_spec, env.action_spec)
        self.assertEqual(training.evaluate(agent, env, 1), (30_100, 30_100, 1))


class SharedEnvironmentTest(fakes.QuickCase):
    def lengths(self, trainer, between):
        lines = []
        trainer.callbacks, trainer.log_every = [lines.append], 5
        for steps in (15, 30, 45, 60):
            trainer.run(steps)
            between()
        return {line["episode_length"] for line in lines if line["episodes"]}

    def test_evaluating_between_runs_leaves_lengths_true(self):
        env = envs.load(fakes.Counter, length=12)
        trainer = fakes.trainer(fakes.Scripted, env)
        evaluate = functools.partial(training.evaluate, trainer.agent, env, 1)
        self.assertEqual(self.lengths(trainer, evaluate), {12})

    def test_so_does_an_eval_env_around_the_same_object(self):
        task = gymnasium.Wrapper(fakes.Counter(12))
        options = {"eval_env": envs.load(task), "eval_every": 15, "eval_episodes": 1}
        with self.assertWarnsRegex(UserWarning, "steps the same objects"):
            trainer = fakes.trainer(fakes.Scripted, envs.load(task), **options)
        self.assertEqual(self.lengths(trainer, lambda: None), {12})


class WarningsTest(fakes.QuickCase):
    def trainer(self, **replay):
        make = functools.partial(
            agents.DQN, hidden_sizes=(), replay=agents.ReplaySettings(**replay)
        )
        return fakes.trainer(make, envs.load(fakes.Walk), eager=True)

    def test_a_run_that_ends_in_its_warm_up(self):
        with self.assertWarnsRegex(UserWarning, "learnt nothing.* step 3, .* step 999"):
            self.trainer().run(3)

    def test_a_replay_smaller_than_its_batch_or_its_warm_up(self):
        for name in ("batch_size", "warmup_steps"):
            sizes = {"capacity": 20, "batch_size": 8, "warmup_steps": 8, name: 30}
            with self.assertWarnsRegex(UserWarning, f"is 20, .* its {name} of 30"):
                self.trainer(**sizes)


class MemoryTest(fakes.QuickCase):
    def test_a_dropped_trainer_leaves_nothing_behind(self):
        def graphs():
            gc.collect()
            found = (x for x in gc.get_objects() if issubclass(type(x), tf.Graph))
            return weakref.WeakSet(found)

        alive = []
        a2c = functools.partial(agents.A2C, hidden_sizes=())
        # The first run lets TensorFlow make the graphs that it keeps for good.
        for make, xla in (fakes.Scripted, False), (a2c, True):
            env = envs.load(fakes.Walk, 2)
            trainer = fakes.trainer(make, env, xla=xla, eval_every=32 * xla)
            self.assertEqual("eval_return" in trainer.run(32), xla)
            weight = weakref.ref(trainer.agent.variables[-1])
            del trainer, env
            alive.append(graphs())
            self.assertIsNone(weight())
        self.assertEmpty(alive[1] - alive[0])
