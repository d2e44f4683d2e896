"""In a program that has its own gin, signals, eager switch, AutoGraph or session."""

import ast
import functools
import os
import signal
import sys
import textwrap
import threading
from unittest import mock

import gin
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training
from tests.agents import support
from tests.training import fakes

# One of each family. benchmarks/learning/sessions_test.py has the other agents.
IN_A_SESSION = ("C51", "NeuralLinear", "PPO")


@gin.configurable
def guest_pipeline(db_password=None):
    return db_password


@gin.configurable
def guest_length(steps=5):
    return steps


@gin.configurable
def guest_hook(unused=None):
    return None


class Configured(fakes.Counter):
    def __init__(self):
        super().__init__()

    def reset(self, **options):
        self.length = guest_length()
        return super().reset(**options)


class GinTest(fakes.QuickCase):
    def test_only_what_the_run_uses_is_saved(self):
        gin.parse_config("""
            SECRET = 'hunter2'
            LENGTH = 2
            guest_pipeline.db_password = %SECRET
            guest_length.steps = 3
            Summing.rollout_length = %LENGTH
            SAC.discount = 0.125
            Trainer.bonus = @late/guest_hook()
            late/guest_hook.unused = 'mine'
        """)
        self.assertEqual(guest_pipeline(), "hunter2")
        fakes.trainer(
            fakes.Summing, envs.load(Configured), self.folder, eager=True
        ).run(1)
        everything = b"".join(fakes.contents(self.folder).values())
        for word in b"hunter2", b"SECRET", b"guest_pipeline", b"SAC.discount":
            self.assertNotIn(word, everything)
        self.assertEqual(guest_pipeline(), "hunter2")
        gin.clear_config()
        gin.parse_config((self.folder / "config.gin").read_text())
        self.assertEqual(gin.get_bindings("Summing")["rollout_length"], 2)
        self.assertEqual(guest_length(), 3)
        self.assertEqual(gin.query_parameter("late/guest_hook.unused"), "mine")

    def test_namesakes_of_ours_live_beside_them(self):
        """In a process of its own, since gin cannot forget a name."""
        (self.folder / "host.py").write_text(
            "import gin\n"
            + "".join(
                f"@gin.configurable\ndef {name}(size=0): return size\n"
                for name in ("Trainer", "load", "Run", "LinearSchedule")
            )
        )
        program = f"""
            import os, sys, gin
            from sestet import experiments
            from tests.training import fakes
            os.chdir({str(self.folder)!r})
            sys.path.append(".")
            words = "train", "a2c", "CartPole-v1", "--steps=1", "--run_dir=run"
            quick = "--gin_param=sestet.training.trainer.Trainer.eval_every=0"
            short = "--gin_param=load.max_episode_steps=50"
            words += "--eager", "--gin_param=A2C.rollout_length=2", "--num_envs=2"
            with fakes.without_policies():
                assert fakes.sestet(*words, quick, short).status == 0
                import host
                assert "from step 4" in fakes.sestet(*words, "--steps=8").err
            print(fakes.sestet(*words, "--gin_param=Trainer.size=1").err)
            gin.parse_config(["host.Trainer.size = 3", "host.load.size = 4"])
            made = experiments.prepare("ppo", "CartPole-v1", steps=7)
            print(host.Trainer(), host.load(), made.agent.learning_rate.steps)
        """
        with fakes.Forked("-c", textwrap.dedent(program)) as child:
            self.assertEqual(child.wait(fakes.PATIENCE), 0, child.output)
            self.assertIn(
                "host.Trainer or sestet.training.trainer.Trainer", child.output
            )
            self.assertIn("3 4 7", child.output)


class SignalsTest(fakes.QuickCase):
    saves_policies = False

    def run_with(self, number, handler):
        self.addCleanup(signal.signal, number, signal.signal(number, handler))

        def send(line):
            if line["step"] == 10:
                os.kill(os.getpid(), number)

        env = envs.load(fakes.Counter)
        trainer = fakes.trainer(
            fakes.Scripted, env, self.folder, callbacks=[send], log_every=5, eager=True
        )
        try:
            return trainer.run(30)["step"]
        finally:
            self.assertIs(signal.getsignal(number), handler)

    def test_a_handler_is_called_after_the_save(self):
        seen = []

        def handler(number, frame):
            seen.append((number, int(fakes.checkpoints(self.folder)[-1].name)))

        self.assertEqual(self.run_with(signal.SIGTERM, handler), 10)
        self.assertEqual(seen, [(signal.SIGTERM, 10)])

    def test_a_handler_may_end_the_program_its_own_way(self):
        with self.assertRaisesRegex(SystemExit, "mine"):
            self.run_with(signal.SIGINT, lambda *_: sys.exit("mine"))
        self.assertEqual(int(fakes.checkpoints(self.folder)[-1].name), 10)

    def test_an_ignored_signal_stays_ignored(self):
        self.assertEqual(self.run_with(signal.SIGINT, signal.SIG_IGN), 30)


class SessionCase(fakes.QuickCase):
    def assertSameInASession(self, agent_class):
        eager = support.make(agent_class)
        request = eager.data_request
        batch = support.batch_for(eager, request.window_length if request.replay else 4)
        batch = tf.nest.map_structure(np.asarray, batch)

        def act(agent):
            return agent.act(batch.observation[0], agent.initial_state(6), 1)[0]

        with tf.Graph().as_default(), self.session() as session:
            agent = support.make(agent_class)
            action = act(agent)
            update = agent.update(batch, agent.initial_state(6), 2)
            session.run(tf.compat.v1.global_variables_initializer())
            found = [session.run(action), session.run(update.metrics["loss"])]
            found += [session.run(action), session.run(list(agent.variables))]
        expected = [act(eager), eager.update(batch, eager.initial_state(6), 2)]
        expected[1] = expected[1].metrics["loss"]
        expected += [act(eager), support.arrays(eager.variables)]
        self.assertAllClose(found, expected, rtol=1e-3, atol=1e-4)


class ModesTest(SessionCase):
    @parameterized.parameters(True, False)
    def test_the_eager_switch_is_heeded(self, early):
        self.addCleanup(tf.config.run_functions_eagerly, False)
        modes, threads = [], set()

        class Watched(fakes.Summing):
            def update(self, *arguments):
                modes.append(tf.executing_eagerly())
                threads.update(threading.enumerate())
                return super().update(*arguments)

        tf.config.run_functions_eagerly(early)
        env = envs.load(fakes.Walk, 2)
        agent = Watched(env.observation_spec, env.action_spec, rollout_length=2)
        trainer = training.Trainer(
            agent, env, self.folder, eval_every=8, eval_episodes=1, progress=False
        )
        tf.config.run_functions_eagerly(True)
        modes.clear()
        before = set(threading.enumerate())
        self.assertIn("eval_return", trainer.run(8))
        self.assertEqual(modes, [True, True])
        helpers = [x for x in threads - before if "ThreadPoolExecutor" in x.name]
        self.assertEmpty(helpers)
        self.assertTrue(tf.config.functions_run_eagerly())
        self.assertEqual(training.evaluate(self.folder, env, 1).episodes, 1)

    @parameterized.named_parameters(
        *((name, getattr(agents, name)) for name in IN_A_SESSION),
        ("with_memory", functools.partial(agents.SAC, recurrent=True)),
    )
    def test_a_session_gives_what_eager_execution_does(self, agent_class):
        self.assertSameInASession(agent_class)

    @parameterized.parameters(agents.PPO, agents.SAC, agents.C51)
    def test_autograph_converts_an_agent(self, agent_class):
        agent = support.make(agent_class)
        request = agent.data_request
        batch = support.batch_for(agent, request.window_length if request.replay else 4)

        @tf.function
        def run():
            agent.act(batch.observation[0], {}, 0)
            agent.update(batch, {}, 0)
            tf.summary.scalar("one", 1.0, step=agent.global_step)

        # What would be a warning is then an error.
        with (
            mock.patch.dict(os.environ, AUTOGRAPH_STRICT_CONVERSION="1"),
            tf.summary.create_file_writer(str(self.folder)).as_default(),
        ):
            run()
        events = tf.compat.v1.train.summary_iterator(str(next(self.folder.iterdir())))
        self.assertEqual(list(events)[-1].step, 1 if request.replay else 24)

    def test_what_may_be_traced_has_no_syntax_that_autograph_lacks(self):
        folders = "agents", "blocks", "networks", "ops", "utils"
        paths = [x for name in folders for x in (fakes.ROOT / name).rglob("*.py")]
        paths += [*fakes.ROOT.glob("data/*.py"), *fakes.ROOT.glob("envs/graph*.py")]
        for path in [*paths, fakes.ROOT / "training/opponents/frozen.py"]:
            nodes = ast.walk(ast.parse(path.read_text()))
            found = [
                x.lineno for x in nodes if isinstance(x, ast.NamedExpr | ast.Match)
            ]
            self.assertEmpty(found, path)
