"""Every setting is recorded, and wins over a checkpoint or has the run refused.

Loading assigns only variables. So a setting can be lost in just two ways: the record
lacks it, or it decides the value of a variable that the checkpoint overwrites. Each
agent is built twice, the second time with all its settings changed, to look for both.
"""

import dataclasses
import functools
import inspect
import re

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf
import tf_keras
from absl.testing import parameterized

from sestet import agents, blocks, training
from sestet.training import experiment
from sestet.training.runs import experiment_record, variable_files
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.runs.run_record import RunRecord, require_same
from sestet.utils import SestetError
from sestet.utils.variables import checkpoint_names, optimizers
from tests.agents import support
from tests.training import fakes

# These do not shape a run.
FREE = {"observation_spec", "action_spec", "device", "debug_summaries"}
# These decide which variables there are, or draw them. A checkpoint does not fit then.
STRUCTURAL = {
    *("actor", "critic", "discriminator", "encoder", "encoder_version", "head"),
    *("hidden_sizes", "optimizer", "prior", "recurrent", "seed", "distribution"),
    *("normalize_observations", "normalize_rewards", "per_dimension"),
    *("num_atoms", "num_critics", "num_quantiles", "critic_widening", "dueling"),
    *("skill_encoder", "skill_length", "skill_size", "skill_type", "uniform_skills"),
    *("discrete_skills", "memory_size", "deterministic", "layer_norm", "activation"),
    *("actor_batch_norm", "cost_limit", "hide_privileged", "mixer"),
}
# For settings whose default does not show what else they may be.
OTHER_VALUES = {
    **dict.fromkeys(("actor_learning_rate", "alpha", "max_gradient_norm"), 0.125),
    **dict.fromkeys(("dqda_clipping", "kl_limit", "kl_target", "value_clipping"), 0.5),
    **{f"{name}_settings": {"target_rate": 0.5} for name in ("scheduler", "worker")},
    "max_ratio": 2.0,
    **dict.fromkeys(("burn_in", "eval_simulations", "sequence_length"), 2),
    "hindsight": None,  # It needs goals, and has a test of its own below.
}


def other_value(name, value):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **other_values(value))
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float):
        return value * 0.75 or 0.25
    raise AssertionError(f"Add the setting {name} to OTHER_VALUES or to STRUCTURAL.")


def other_values(owner):
    fixed = FREE | STRUCTURAL | ({"n_step"} if type(owner) is agents.SARSA else set())
    return {
        x.name: other_value(x.name, getattr(owner, x.name))
        for x in dataclasses.fields(owner)
        if x.init and x.compare and x.name not in fixed
    }


def leaves(prefix, owner):
    """Each setting's name in a record, its holder and its own name."""
    for field in dataclasses.fields(owner):
        if field.init and field.compare and field.name not in FREE:
            value = getattr(owner, field.name)
            if dataclasses.is_dataclass(value):
                yield from leaves(f"{prefix}.{field.name}", value)
            else:
                yield f"{prefix}.{field.name}", owner, field.name


def values(agent):
    return {k: x.numpy() for k, x in checkpoint_names.everything(agent).items()}


def describe(agent):
    return experiment_record.describe_experiment(agent, None, 0)


class EverySettingTest(fakes.TestCase, parameterized.TestCase):
    def save_as_trained(self, agent):
        """Makes a run of the agent, in whose checkpoint every number has moved."""
        run = RunDirectory(self.folder)
        RunRecord(run, describe(agent), agent, None, ()).open(())
        for variable in checkpoint_names.everything(agent).values():
            if tf.as_dtype(variable.dtype).is_floating:
                variable.assign(variable.numpy() + 0.125)
        with run.checkpoints.create(1) as folder:
            variable_files.save(folder / "agent", agent)
        return run

    def resume(self, agent, run):
        variable_files.load(run.checkpoints.path(1) / "agent", agent)
        experiment_record.apply_settings(agent, run.read(), 1)

    def assertRefusedByName(self, run, agent, name):
        saved, present = run.read()["experiment"], describe(agent)
        with self.assertRaisesRegex(SestetError, f"its {re.escape(name)} is"):
            require_same(run, saved, saved | {name: present[name]})

    @parameterized.named_parameters(experiment.built_in_agents().items())
    def test_agent(self, agent_class):
        first = support.make(agent_class)
        second = support.make(agent_class, **other_values(first))
        before, given = values(first), values(second)
        self.assertEqual(
            *({k: x.shape for k, x in both.items()} for both in (before, given)),
            "A new setting changes the variables. Add it to STRUCTURAL.",
        )
        decided = [k for k in given if not np.array_equal(before[k], given[k])]
        run = self.save_as_trained(first)
        trained = values(first)

        for load in (training.warm_start, lambda x, _: self.resume(x, run)):
            load(second, self.folder)
            found = values(second)
            for name in decided:
                self.assertAllClose(found[name], given[name], msg=name)
        lost = {k for k in found if not np.array_equal(found[k], trained[k])}
        # A bandit's posterior is computed again from its sums, for the new ridge.
        derived = re.compile(r"log_scale|^posterior/(?!sums/)")
        self.assertEmpty([k for k in lost - set(decided) if not derived.search(k)])

        require_same(run, run.read()["experiment"], describe(second), True)
        for name, holder, own in leaves("agent", first):
            old = getattr(holder, own)
            other = old + 1 if isinstance(old, int | float) else Another()
            object.__setattr__(holder, own, other)
            try:
                self.assertRefusedByName(run, first, name)
            finally:
                object.__setattr__(holder, own, old)

    def test_every_blocks_settings_are_among_an_agents(self):
        """Or else in `test_values_that_no_agent_has_by_default`."""
        classes = [getattr(x, name) for x in (agents, blocks) for name in x.__all__]
        found = {
            x.__name__
            for x in classes
            if dataclasses.is_dataclass(x) and not issubclass(x, agents.Agent)
        }
        covered = {"EntropySettings", "KLBounds", "ReplaySettings", "DataRequest"}
        covered |= {"Imitation", "Windows"}  # They hold the agent's settings.
        covered |= {"Hindsight", "LinearSchedule", "RepeatActionPrior"}
        self.assertContainsSubset(found, covered)

    def test_values_that_no_agent_has_by_default(self):
        agent = support.make(
            agents.SAC,
            prior=agents.RepeatActionPrior(),
            learning_rate=agents.LinearSchedule(1e-3, 0.0, 10),
        )
        object.__setattr__(agent.replay, "hindsight", agents.Hindsight())
        names = [name for name, *_ in leaves("agent", agent)]
        self.assertContainsSubset(names, describe(agent))
        bonus = training.RND()
        record = experiment_record.describe_experiment(agent, None, 0, bonus)
        self.assertContainsSubset([x for x, *_ in leaves("bonus", bonus)], record)

    def test_a_given_temperature_wins_and_a_learned_one_stays(self):
        def temperatures(agent):
            found = checkpoint_names.weights(agent).items()
            return [np.exp(x.numpy()) for k, x in found if "log_value" in k]

        def make(**settings):
            entropy = agents.EntropySettings(**settings)
            return support.make(agents.SAC, support.LEVELS, entropy=entropy)

        run = self.save_as_trained(make())
        for settings, expected in (
            ({"continuous_target": 0.0}, 0.1 * np.exp(0.125)),
            ({"initial_temperature": 0.002}, 0.002),
            ({"learning_rate": 0.0}, 0.1),
        ):
            training.warm_start(agent := make(**settings), self.folder)
            self.assertAllClose(temperatures(agent), [expected])
            self.resume(agent, run)
            self.assertAllClose(temperatures(agent), [expected])

    def test_a_given_standard_deviation_wins(self):
        self.save_as_trained(support.make(agents.A2C, support.LEVELS))
        agent = support.make(agents.A2C, support.LEVELS, initial_scale=0.25)
        training.warm_start(agent, self.folder)
        policy = agent.policy_head()(tf.zeros([1, agent.trunk.size]), None)
        self.assertAllClose(policy.stddev(), [[0.25, 0.25]])

    def test_only_the_inner_agent_whose_temperature_is_given_starts_again(self):
        run = self.save_as_trained(support.make(agents.HIDIO, support.LEVELS))
        entropy = agents.EntropySettings(initial_temperature=2.0)
        agent = support.make(
            agents.HIDIO, support.LEVELS, scheduler_settings={"entropy": entropy}
        )
        self.resume(agent, run)
        name, found = "{}/temperature/continuous/log_value", values(agent)
        self.assertAllClose(found[name.format("scheduler")], np.log(2.0))
        self.assertAllClose(found[name.format("worker")], np.log(0.01) + 0.125)

    def test_optimisers(self):
        """Each class of each library, by itself: an agent would trace its step."""
        for optimizer_class in optimizer_classes():
            parameters = inspect.signature(optimizer_class.__init__).parameters
            numbers = {"learning_rate": 0.5} | {
                name: x.default
                for name, x in parameters.items()
                if type(x.default) is float
            }
            numbers |= {"momentum": 0.5} if "momentum" in parameters else {}
            with self.subTest(repr(optimizer_class)):
                others = {name: x * 0.75 or 0.25 for name, x in numbers.items()}
                first, second = (built(optimizer_class(**x)) for x in (numbers, others))
                variable_files.save(self.folder / "optimizer", first)
                variable_files.load(self.folder / "optimizer", second)
                found = optimizers.hyperparameters(second["optimizer"])
                for name, value in others.items():
                    self.assertAllClose(found[name], value, atol=0, msg=name)

    def test_a_keras_learning_rate_is_refused_or_taken(self):
        def trainer(rate, **settings):
            make = functools.partial(
                agents.A2C, hidden_sizes=(), optimizer=keras.optimizers.SGD(rate)
            )
            return fakes.trainer(
                make, fakes.Walk(), self.folder, eager=True, **settings
            )

        self.enterContext(fakes.without_policies())
        trainer(0.5).run(1)
        with self.assertRaisesRegex(SestetError, "learning_rate is 0.5, not 0.001"):
            trainer(0.001)
        (last := trainer(0.001, allow_changes=True)).run(1)
        self.assertAllClose(last.agent.optimizer.learning_rate, 0.001)


class Another:
    """A value that no setting has."""


def optimizer_classes():
    for library, base in (
        (snt.optimizers, snt.Optimizer),
        (keras.optimizers, keras.optimizers.Optimizer),
        (tf_keras.optimizers, tf_keras.optimizers.Optimizer),
        (tf_keras.optimizers.legacy, tf_keras.optimizers.legacy.Optimizer),
    ):
        for x in vars(library).values():
            is_one = isinstance(x, type) and issubclass(x, base) and x is not base
            if is_one and "learning_rate" in inspect.signature(x.__init__).parameters:
                yield x


def built(optimizer):
    """With the variables that it makes at its first step."""
    is_keras_3 = isinstance(optimizer, keras.optimizers.Optimizer)
    weight = keras.Variable([1.0]) if is_keras_3 else tf.Variable([1.0])
    if hasattr(optimizer, "apply_gradients"):
        optimizer.apply_gradients([(tf.ones([1]), weight)])
    else:
        optimizer.apply([tf.ones([1])], [weight])
    return {"optimizer": optimizer, "weight": weight}
