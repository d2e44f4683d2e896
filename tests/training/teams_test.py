"""Runs with several teams, and what a player's export takes."""

import functools
import pathlib

import gin
import numpy as np
import tensorflow as tf

from sestet import agents, envs, experiments, training, utils
from sestet.cli import printing
from sestet.training import experiment
from sestet.training.compiling.compilation import Mode
from sestet.training.deployment import agreement, metadata
from sestet.training.evaluation import periodic, scoring
from sestet.training.reports import final_scores, groups
from sestet.training.runs import experiment_record, trust, variable_files
from sestet.training.runs.run_directory import FORMAT_VERSION, RunDirectory
from tests.envs import player_probes as probes
from tests.training import fakes

TALK = "pettingzoo:mpe2.simple_speaker_listener_v4"


def store_run(folder, agent, env, seed):
    """Writes as much of a run as a warm start reads."""
    saved = experiment_record.describe_experiment(agent, env, seed)
    run = RunDirectory(folder)
    run.write({"format_version": FORMAT_VERSION, "experiment": saved}, "")
    with run.checkpoints.create(1) as checkpoint:
        variable_files.save(checkpoint / "agent", agent)


class TeamsTest(fakes.QuickCase):
    def test_two_algorithms_train_resume_and_export_in_one_run(self):
        folder = pathlib.Path(self.folder)
        settings = fakes.params(
            'Run.team_agents={"speaker": "tests.training.fakes:Summing"}',
            *("listener/A2C.rollout_length=10", "Trainer.self_play=False"),
            f"Trainer.publish_to={str(folder / 'served')!r}",
            *("Trainer.xla=False", "Trainer.eval_every=100", "Trainer.eval_episodes=2"),
        )
        words = "train", "a2c", TALK, "--run_dir", folder / "run", "--num_envs=2"
        outcome = fakes.sestet(*words, "--steps=60", "--nopreset", *settings)
        self.assertEqual(outcome.status, 0, outcome)
        saved = RunDirectory(folder / "run").read()["experiment"]
        self.assertEqual(saved["agent.team_speaker"], "Summing")
        self.assertEqual(saved["agent.team_listener.rollout_length"], 10)
        last = training.read_metrics(folder / "run")[-1]
        self.assertContainsSubset(["total/speaker", "entropy/listener"], last)
        self.assertAllClose(last["eval_return/speaker"], last["eval_return"])
        published = [x.parent for x in folder.glob("served/*/1/saved_model.pb")]
        self.assertCountEqual(
            [x.parent.name for x in published], ["speaker", "listener"]
        )

        outcome = fakes.sestet(*words, "--steps=60")
        self.assertIn("from step 60", outcome.err)
        written = training.export(folder / "run", folder / "out", best=True)["teams"]
        for team, size in ("speaker", 3), ("listener", 11):
            inputs = written[team]["inputs"]
            (seen,) = (x for name, x in inputs.items() if not name.startswith("state"))
            self.assertEqual((written[team]["team"], seen["shape"]), (team, [size]))
        policies = training.load_policy(folder / "out")
        with self.assertRaisesRegex(utils.SestetError, "needs a single policy"):
            experiments.estimate(policies, "logs.csv")
        speaker = policies["speaker"]
        action = speaker.step(np.zeros([4, 3], "f"), speaker.initial_state(4))[0]
        self.assertEqual(action.shape, [4])
        with self.assertRaisesRegex(utils.SestetError, "listener, speaker"):
            training.export(folder / "run", folder / "other", team="nobody")

    def test_a_converted_policy_is_tried_on_what_its_own_players_see(self):
        env = envs.load(probes.Leaver, teams={"late": [("p", 2), ("p", 3)]})
        agent = fakes.Summing(env.observation_spec["late"], env.action_spec["late"])
        policy, description = metadata.save(agent, False, self.folder / "policy")
        given = []

        def always_one(**inputs):
            given.append(np.concatenate([x.ravel() for x in inputs.values()]))
            return dict.fromkeys(description["outputs"], np.ones(1, np.int64))

        own = description | {"team": "late"}
        found = agreement.measure(policy, own, always_one, env, count=4)
        self.assertAllEqual(given, [[2, 2, 0], [2, 3, 1]] * 2)  # Player, time, age.
        self.assertEqual(found["differing"], 0.5)

    def test_runs_of_teams_that_differ_in_their_seeds_are_one_group(self):
        env = envs.load(probes.GraphLeaver, teams={"odd": "p_[13]"})
        teams = training.Teams.of(env, agents.A2C, hidden_sizes=(2,))
        for seed in (0, 1):
            teams.members["odd"].seed = seed
            saved = experiment_record.describe_experiment(teams, env, seed)
            self.assertEqual(saved["agent.team_odd.seed"], seed)
            run = RunDirectory(self.folder / str(seed))
            run.path.mkdir()
            run.write({"format_version": FORMAT_VERSION, "experiment": saved}, "")
        (group,) = groups.groups(groups.runs_in([self.folder]))
        self.assertLen(group.runs, 2)

    def test_each_team_takes_its_own_activation_from_a_warm_start(self):
        env = envs.load(probes.GraphLeaver, teams={"odd": "p_[13]"})
        gin.bind_parameter("odd/A2C.activation", "relu")
        old = training.Teams.of(env, agents.A2C, seed=1, hidden_sizes=(2,))
        gin.clear_config()
        store_run(self.folder, old, env, seed=1)
        new = training.Teams.of(env, agents.A2C, hidden_sizes=(2,))
        training.warm_start(new, self.folder)
        seen = utils.privileged.joined(tf.constant([[1.0, 2.0]]), tf.ones([1, 1]))
        for team in env.roster.teams:
            pair = old.members[team], new.members[team]
            self.assertAllEqual(*(x.value(seen, x.initial_state(1)) for x in pair))

    def test_all_teams_have_one_cost_limit(self):
        env = envs.load(probes.GraphLeaver, teams={"odd": "p_[13]"})
        teams = training.Teams.of(env, agents.PPO, cost_limit=2.0, hidden_sizes=(2,))
        self.assertEqual(teams.data_request.constraint.limit, 2)
        saved = experiment_record.describe_agent(teams)
        self.assertEqual(saved["agent.cost_limit"], 2)
        free = fakes.Summing(env.observation_spec["p"], env.action_spec["p"])
        with self.assertRaisesRegex(utils.SestetError, "every team needs the same"):
            training.Teams(teams.members | {"p": free})
        teams.cost_limit = 3.0
        limits = [x.data_request.constraint.limit for x in teams.members.values()]
        self.assertEqual(limits, [3, 3])

    def test_logged_data_is_refused(self):
        env = envs.load(probes.GraphLeaver, teams={"odd": "p_[13]"})
        (logs := self.folder / "logs.csv").write_text("x,action,reward\n0.5,1,1\n")
        message = "several teams, and logged data describes a single player"
        with self.assertRaisesRegex(utils.SestetError, message):
            training.load_data(logs, like=env)
        teams = training.Teams.of(env, fakes.Summing)
        with self.assertRaisesRegex(utils.SestetError, message):
            training.Trainer(teams, training.Table(logs))
        outcome = fakes.sestet(
            "train", "bc", TALK, "--data", logs, "--run_dir", self.folder / "run"
        )
        self.assertRefused(outcome, message)

    def test_the_costliest_team_decides_whether_a_limit_was_kept(self):
        env = envs.load(probes.GraphLeaver, teams={"late": "p_[23]"})
        teams = training.Teams.of(env, fakes.Summing)
        options = Mode.EAGER, 3, False  # The third episode spans two rollouts.
        alone = periodic.PeriodicEvaluation(teams, None, {"": env}, *options, {})(0)
        match = periodic.PeriodicEvaluation(teams, env, {}, *options, {"r": None})(0)
        self.assertAllClose([alone["eval_cost"], alone["eval_cost/p"]], [5 / 3, 0.5])
        for line in alone, match:
            self.assertEqual(line["eval_cost/late"], 4)
            self.assertEqual(final_scores.of_line(line, "eval_return").cost, 4)
        result = scoring.Evaluator(teams, env, Mode.EAGER, False)(3, 0)
        self.assertEqual(result.team_costs, {"late": 4, "p": 0.5})
        self.assertEqual(printing.evaluation(result)["team_costs"], result.team_costs)
        self.assertRegex(
            printing.by_team(result), r"late \S+ at cost 4, p \S+ at cost 0.5$"
        )

    def test_a_warm_start_takes_each_teams_sizes_and_may_add_a_limit(self):
        name = "tests.envs.player_probes:GraphLeaver"
        env = envs.load(name, teams={"odd": "p_[13]"})
        gin.bind_parameter("odd/PPO.hidden_sizes", (3,))
        gin.bind_parameter("p/PPO.hidden_sizes", (2,))
        old = training.Teams.of(env, agents.PPO, seed=7)
        gin.clear_config()
        store_run(self.folder, old, env, seed=7)
        given = [f"Run.start_from={str(self.folder)!r}", "PPO.cost_limit=1"]
        experiment.configure("ppo", name, None, (), given)
        new = training.Teams.of(env, agents.PPO)
        training.warm_start(new, self.folder)
        for team, agent in new.members.items():
            pair = old.members[team], agent
            self.assertAllEqual(*(x.log_prob([[1.0, 2.0]], {}, [0]) for x in pair))
        with self.assertRaisesRegex(utils.SestetError, "PPO would become A2C"):
            training.warm_start(training.Teams.of(env, agents.A2C), self.folder)

    def test_at_a_resume_a_setting_that_names_no_team_reaches_each(self):
        run, teams = RunDirectory(self.folder), ["listener", "speaker"]
        saved = {"agent": "Teams", "agent.teams": teams, "environment": TALK}
        saved |= dict.fromkeys(("seed", "num_envs", "backend"))
        config = "listener/PQN.epochs = 2\nspeaker/PQN.epochs = 2\n"
        run.write({"format_version": FORMAT_VERSION, "experiment": saved}, config)
        given = ["speaker/PQN.epochs=2", "PQN.epochs=5"]
        experiment.configure("pqn", TALK, run.path, (), given)
        epochs = [gin.query_parameter(f"{team}/PQN.epochs") for team in teams]
        self.assertEqual(epochs, [5, 2])

    def test_xla_trains_a_real_agent_with_players_as_eager_steps_do(self):
        def weights(**settings):
            env = envs.load(probes.GraphLeaver, 2)
            make = functools.partial(agents.A2C, hidden_sizes=(2,), rollout_length=2)
            trainer = fakes.trainer(make, env, **settings)
            before = fakes.values(trainer.agent)
            trainer.run(24)
            return before, fakes.values(trainer.agent)

        before, eager = weights(eager=True)
        self.assertAllClose(weights(xla=True)[1], eager, atol=1e-5)
        moved = [not np.allclose(before[name], x) for name, x in eager.items()]
        self.assertGreater(np.mean(moved), 0.5)

    def test_the_state_reaches_the_critic_alone(self):
        env = envs.load(probes.Leaver, 2)
        both = env.observation_spec, env.action_spec
        self.assertFalse(agents.DQN(*both).has_privileged)
        agent = agents.A2C(*both, hidden_sizes=(4,))
        own = tf.ones([2, 2])
        seen = utils.privileged.joined(own, tf.constant([[0.0], [3.0]]))
        state = agent.initial_state(2)
        self.assertNotAllClose(*agent.value(seen, state))
        self.assertAllEqual(*agent.log_prob(seen, state, tf.zeros([2], tf.int64)))
        self.assertEqual(agent.policy_observation_spec, env.observation_spec)
        with self.assertRaisesRegex(utils.SestetError, "built for a global state"):
            training.Trainer(agent, envs.load(probes.Leaver, hide_state=True))

    def test_each_team_has_its_own_return(self):
        env = envs.load(probes.Leaver, teams={"late": [("p", 2), ("p", 3)]})
        one = agents.PQN(env.observation_spec["p"], env.action_spec["p"])
        result = training.evaluate(one, env, 2)
        self.assertEqual(result.team_returns, {"late": 6, "p": 3})
        self.assertAllClose(result.mean_return, 4)
        with self.assertRaisesRegex(utils.SestetError, "Teams.of"):
            training.Trainer(one, env)
        with self.assertRaisesRegex(utils.SestetError, "supports only one"):
            training.record(one, env, self.folder)

    def test_a_strangers_run_names_only_published_environments(self):
        run = RunDirectory(self.folder)
        run.write({"format_version": FORMAT_VERSION, "experiment": {}}, "")
        trust.Inspection(run).check_environment(TALK)
        with self.assertRaisesRegex(utils.SestetError, "trust"):
            trust.Inspection(run).check_environment("pettingzoo:this")
