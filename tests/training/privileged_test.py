"""All that uses a policy does without `privileged`; and a student learns without it."""

import functools

import gymnasium
import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils
from sestet.testing import rollouts
from sestet.utils import SestetError, privileged
from tests.agents import support
from tests.training import fakes


class Secret(envs.GraphEnvironment):
    """Pays a secret of -1 or 1, plus 1 for the action that equals a cue of 0 or 1."""

    observation_spec = {  # noqa: RUF012
        "cue": utils.Spec([1]),
        "privileged": utils.Spec([1]),
    }
    action_spec = utils.Spec([], tf.int32, 0, 1, categorical=True)

    def initial(self, seed):
        bits = tf.cast(utils.random_integers(seed, [self.num_envs, 2], 2), tf.float32)
        return {"cue": bits[:, :1], "privileged": 2 * bits[:, 1:] - 1}

    def transition(self, state, action, seed):
        right = tf.cast(tf.cast(action, tf.float32) == state["cue"][:, 0], tf.float32)
        return state, right + state["privileged"][:, 0], tf.ones_like(action, tf.bool)


SPECS = Secret.observation_spec, Secret.action_spec
CASES = {
    "cue": tf.constant([[0.0], [0.0], [1.0], [1.0]]),
    "privileged": tf.constant([[-1.0], [1.0], [-1.0], [1.0]]),
}
SEEN = privileged.without(CASES)
make_a2c = functools.partial(
    agents.A2C,
    hidden_sizes=(8,),
    recurrent=True,
    rollout_length=1,
)


def blind(num_envs=4):
    return Secret(num_envs).with_observation_keys(("cue",))


class RunTest(fakes.QuickCase):
    def test_from_training_to_every_use_of_the_policy(self):
        run, env = self.folder / "run", Secret(64)
        trainer = fakes.trainer(make_a2c, env, run, eager=True)
        trainer.run(64)
        agent, policy = trainer.agent, training.load_policy(run)
        values = agent.value(CASES, agent.initial_state(4))
        self.assertNotEqual(values[0], values[1])

        with self.subTest("the export has no input, state or weight of the critic's"):
            action, state = policy.step(SEEN, policy.initial_state(4))
            self.assertAllEqual(
                action, agent.act(CASES, agent.initial_state(4), 0, True)[0]
            )
            self.assertCountEqual(state, ["core", "previous_action"])
            inputs = policy.signatures["serving_default"].structured_input_signature[1]
            self.assertEmpty([x for x in inputs if "privileged" in x])
            own = agent.trunk.variables + agent.heads.policy.variables
            self.assertLessEqual(len(policy.weights), len(own))

        with self.subTest("a frozen copy takes it or not"):
            frozen = training.FrozenPolicy(agent)
            for observation in (SEEN, CASES):
                got = frozen.step(observation, frozen.initial_state(4))
                self.assertAllClose(got, (action, state))

        with self.subTest("evaluation"):
            returns = training.evaluate(policy, blind(), 32).returns
            right = np.equal(action[::2], [0, 1])  # For each cue.
            self.assertEqual(set(returns), {x + y for x in right for y in (-1, 1)})

        with self.subTest("a recording keeps it, and a reader can drop it"):
            path = self.folder / "logs"
            training.record(policy, env, path, episodes=64, sample=True)
            data = training.load_data(path)
            self.assertEqual(data.observation_spec, SPECS[0])
            for source in (path, data):
                dropped = training.load_data(source, like=policy)
                self.assertEqual(dropped.observation_spec, blind().observation_spec)
                self.assertEqual(dropped.rows, 64)

        with self.subTest("a warm start needs it on neither side"):
            plain = make_a2c(blind().observation_spec, Secret.action_spec, seed=1)
            training.warm_start(plain, run)
            got = plain.serve(SEEN, plain.initial_state(4), 0)
            self.assertAllClose(got, (action, state))

        with self.subTest("the critics' trunk is in the checkpoint"):
            training.restore(twin := make_a2c(*SPECS, seed=1), run)
            self.assertAllEqual(twin.value(CASES, twin.initial_state(4)), values)

    def test_training_needs_it(self):
        with self.assertRaisesRegex(SestetError, "observation/privileged is missing"):
            training.Trainer(make_a2c(*SPECS), blind())

    def test_a_policy_that_saw_it_is_not_warm_started_as_if_it_had_not(self):
        old = fakes.ROOT / "tests/releases/0.2.0/A2C_privileged/run"
        specs = (
            {"privileged": utils.Spec([1]), "x": utils.Spec([1])},
            Secret.action_spec,
        )
        with self.assertRaisesRegex(SestetError, "policy sees `privileged`"):
            training.warm_start(agents.A2C(*specs), old)

    def test_info_keys_leave_it_at_the_top(self):
        class Reporting(fakes.Counter):
            observation_space = gymnasium.spaces.Dict(
                dict.fromkeys(("privileged", "x"), fakes.Counter.observation_space)
            )

            def reset(self, **options):
                x = super().reset(**options)[0]
                return {"privileged": x, "x": x}, {"speed": 1.0}

        with envs.load(Reporting, info_keys=["speed"]) as env:
            keys = ["observation", "privileged", "speed"]
            self.assertCountEqual(env.observation_spec, keys)


class Sum(agents.Agent):
    """A teacher with memory, which does what the cue and the secret add up to."""

    hide_privileged = False
    data_request = update = None

    def initial_state(self, batch_size):
        return {"previous_action": tf.zeros([batch_size, 2])}

    def act(self, observation, state, seed, greedy=False):
        return 0.5 * observation["cue"] + 0.25 * observation["privileged"], (), state


class Levels(Secret):
    action_spec = utils.Spec([1], tf.float32, -1, 1)

    def transition(self, state, action, seed):
        return state, action[:, 0], tf.ones([self.num_envs], tf.bool)


class DAggerTest(fakes.QuickCase):
    def student(self, *specs, **settings):
        return training.DAgger(*specs, teacher=Sum(*specs), hidden_sizes=(), **settings)

    def test_an_update_clones_the_labels_and_leaves_the_teacher_alone(self):
        student = self.student(Levels.observation_spec, Levels.action_spec)
        batch, state = rollouts.collect(student, Levels(4))
        steps = student.windows.steps(batch, state, 0.9, tf.ones([4]))
        seen = batch.observation
        expected = 0.5 * seen["cue"] + 0.25 * seen["privileged"]
        self.assertAllClose(student.labels(steps), expected[0])
        before = support.arrays(student.trainable_variables)
        twin = self.student(Levels.observation_spec, Levels.action_spec)
        for agent, action in (student, batch.action), (twin, -batch.action):
            agent.update(batch._replace(action=action), state, 0)
        # The student's own actions are no targets.
        self.assertSameBits(fakes.values(student), fakes.values(twin))
        self.assertTrue(any(support.moved(before, student.trainable_variables)))
        teachers = student.teacher.policy.steps
        self.assertFalse(any(x is teachers for x in student.variables))

    def test_the_teacher_labels_and_remembers_what_the_student_did(self):
        student = self.student(Levels.observation_spec, Levels.action_spec)
        action, label, state = student.act(CASES, student.initial_state(4), 0)
        self.assertAllClose(label[:, 0], [-0.25, 0.25, 0.25, 0.75])
        self.assertAllClose(state["privileged"]["previous_action"][:, :1], action)

    def test_other_goals_would_not_fit_the_labels(self):
        replay = agents.ReplaySettings(hindsight=agents.Hindsight())
        with self.assertRaisesRegex(SestetError, "without hindsight"):
            self.student(*SPECS, replay=replay)

    def test_a_teacher_must_fit(self):
        with self.assertRaisesRegex(SestetError, "DAgger.teacher"):
            training.DAgger(*SPECS)
        with self.assertRaisesRegex(SestetError, "DAgger.teacher.*privileged is miss"):
            training.DAgger(blind().observation_spec, SPECS[1], teacher=Sum(*SPECS))
