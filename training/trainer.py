"""The training loop: Python between compiled calls, to log, evaluate and save."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import numbers
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged.logged_data import LoggedData
from sestet.data.logged.table import Table
from sestet.envs.base import Environment
from sestet.envs.host.interrupts import Interrupted
from sestet.training import runners
from sestet.training.bonuses import base as bonuses
from sestet.training.cadence import Cadence
from sestet.training.compiling import compilation
from sestet.training.compiling.compilation import Mode
from sestet.training.deployment.versions import Publisher
from sestet.training.distribution import workers
from sestet.training.evaluation import periodic
from sestet.training.logged import demonstrations as shown
from sestet.training.logged.history import History, identity
from sestet.training.logged.offline_runners import for_data
from sestet.training.loop.base import EnvironmentStoppedError, Runner
from sestet.training.loop.diagnostics import Diagnostics
from sestet.training.loop.pacing import Pace
from sestet.training.loop.signals import DeferredSignals
from sestet.training.loop.traced_settings import TracedSettings
from sestet.training.opponents.self_play import SelfPlay
from sestet.training.players.competition import Competition
from sestet.training.reports import final_scores
from sestet.training.reports.callbacks import Callback, call_all, require_callbacks
from sestet.training.reports.logs import Logs
from sestet.training.reports.progress import Progress
from sestet.training.runs import files, last_cost, migrations
from sestet.training.runs.evaluated_task import EvaluatedTask
from sestet.training.runs.experiment_record import describe_experiment
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.runs.run_record import RunRecord
from sestet.training.runs.snapshots import Snapshots
from sestet.utils import seeds, settings
from sestet.utils.distribute import devices, reduction, replicas
from sestet.utils.errors import SestetError
from sestet.utils.transition import Transition
from sestet.utils.variables import modules


@gin.configurable(
    denylist=["agent", "env", "run_dir", "seed", "strategy", "configurables"]
)
@dataclasses.dataclass(eq=False, repr=False)
class Trainer:
    """Trains an agent on an environment or on logs, and resumes the run in `run_dir`.

    Attributes:
        agent: Any `agents.Agent`, or `Teams`. The run takes place on its device.
        env: An environment from `envs.load`, or logged data: the result of `load_data`,
            a `Table` or a `tf.data.Dataset`. With logged data, a step is one update.
        run_dir: Where logs, checkpoints and policies go; None writes nothing.
        seed: The seed of all the run's randomness; by default the agent's seed.
        bonus: A `Bonus` such as `RND()`, or a function from a batch to rewards [T, B].
            The agent learns from the bonus too, but logged returns do not include it.
        demonstrations: Any source of `load_data`, to learn from beside the agent's own
            experience. The run directory keeps a copy, which a resumed run uses.
        self_play: A `SelfPlay`, or whether to train against a pool of past selves and
            evaluate against `opponents`; by default, if the game is zero-sum.
        opponents: What a game's evaluations play against: a list of names and folders,
            or a dict by name of any opponents of `play_match`. By default "random",
            and the game's scripted players.
        log_every: Steps between log entries; by default 1% of the run.
        eval_every: Steps between evaluations; by default 10% of the run, and 0
            for never.
        checkpoint_every: Steps between checkpoints; by default, five minutes' worth.
        eval_episodes: The number of episodes in each evaluation.
        eval_games: For a game, the number of games against each of the `opponents` in
            an evaluation; `eval_episodes` is used if it is larger.
        eval_env: The environment for evaluation, or a dict of several, whose mean score
            chooses the best policy. By default a copy of `env` with its parameters; if
            `env` cannot be copied, the training return chooses the best policy.
        eval_sample: Whether evaluations sample actions, instead of acting greedily.
        held_out: The fraction of logged episodes that is not trained on, and gives
            validation losses; by default 0.1, or 0 with an `eval_env`.
        callbacks: Functions that the chief worker calls with each log entry (a dict),
            and with the trainer if they need a second argument. Numbers that a callback
            adds to the entry are logged. Returning True ends the run.
        allow_changes: Whether a run may resume with changed settings, as long as no
            shape changes. `run.json` records the changes.
        allow_repeated_rows: Whether the agent may learn from logged rows that it, or a
            run that it started from, has learned from before.
        configurables: Further gin configurables whose bindings belong to the run.
        publish_to: A folder that gains a numbered SavedModel at each checkpoint, as
            TensorFlow Serving expects.
        publish_best: Whether to publish only the best policy, whenever it changes.
        strategy: A `MirroredStrategy` (build the agent inside its scope), or a
            `MultiWorkerMirroredStrategy` (build the agent outside its scope).
        overlap: Whether a Python environment keeps stepping while the agent learns. The
            actions then come from the weights from before that update.
        eager: Runs everything op by op, as `tf.config.run_functions_eagerly` does.
        xla: False uses plain graphs, for networks that XLA cannot compile.
        progress: Whether to show a progress bar on standard error.
        step: The environment steps taken so far, over all workers.
    """

    agent: Agent
    env: Environment | LoggedData | Table | tf.data.Dataset
    run_dir: files.PathLike | None = None
    _: dataclasses.KW_ONLY
    seed: settings.Whole | None = None
    bonus: bonuses.Bonus | Callable[[Transition], tf.Tensor] | None = None
    demonstrations: Any = None
    self_play: SelfPlay | bool | None = None
    opponents: Sequence[files.PathLike] | Mapping[str, Any] | None = None
    log_every: settings.Count | None = None
    eval_every: settings.Whole | None = None
    checkpoint_every: settings.Count | None = None
    eval_episodes: settings.Count = 10
    eval_games: settings.Count = 200
    eval_env: Environment | Mapping[str, Environment] | None = None
    eval_sample: settings.Flag = False
    held_out: settings.Fraction | None = None
    callbacks: Sequence[Callback] = ()
    allow_changes: settings.Flag = False
    allow_repeated_rows: settings.Flag = False
    configurables: Sequence[Callable[..., object]] = ()
    publish_to: files.PathLike | None = None
    publish_best: settings.Flag = False
    strategy: tf.distribute.Strategy | None = None
    overlap: settings.Flag = False
    eager: settings.Flag = False
    xla: settings.Flag = True
    progress: settings.Flag = True
    step: int = dataclasses.field(default=0, init=False)

    def __post_init__(self) -> None:
        settings.check(self)
        require_callbacks(self.callbacks)
        self._bonus = bonuses.as_bonus(self.bonus)
        self._others = periodic.by_name(self.eval_env)
        self._source = runners.checked(
            self.agent, self.env, self._others.values(), self._bonus
        )
        env = self._source if isinstance(self._source, Environment) else None
        if env is None and self.held_out is None:
            self.held_out = 0.0 if self._others else 0.1
        # What the run records as its environment.
        self._task = env or next(iter(self._others.values()), None)
        workers.adopt(self.agent, self.strategy)
        self._reducer = self.agent.reducer
        self._chief = self._reducer.index == 0
        if self.run_dir is not None and (run := RunDirectory(self.run_dir)).exists():
            migrations.adapt_agent(self.agent, run.read())
        self._shown = shown.load(self.demonstrations, self.agent, env, self.run_dir)
        eager = self.eager or tf.config.functions_run_eagerly()
        self._mode = Mode.EAGER if eager else Mode.XLA if self.xla else Mode.GRAPH
        seed = self.agent.seed if self.seed is None else self.seed
        self._experiment = describe_experiment(
            self.agent, self._task, int(seed), self.bonus
        )
        takes_a_pool = env is not None and not self.agent.data_request.needs_simulator
        self._competition = Competition(
            self._task, self.self_play, self.opponents, takes_a_pool
        )
        self._competition.require_fit(self.agent)
        self._experiment |= self._competition.record
        self._marks: Sequence[str] = ()
        if isinstance(self._source, LoggedData):
            self._marks = self._source.contents.marks
            data = identity(self._source.contents, self.run_dir)
            self._experiment |= {"data": data, "held_out": self.held_out}
        if self._shown:
            self._experiment[shown.KEY] = self._shown.contents.marks[0]
        self._run = self._record = None
        if self.run_dir is not None:
            self._run = RunDirectory(self.run_dir, self._reducer.index)
            more = self.bonus, *self._others.values(), *self.configurables
            self._record = RunRecord(
                self._run, self._experiment, self.agent, self._task, more
            )
            self._record.require_free(self.allow_changes)
        # Only a one-pass agent (a bandit) is harmed by seeing demonstrations twice.
        repeats = self._shown is not None and not self.agent.data_request.one_pass
        self._history = History(
            self.agent,
            self._shown or self._source,
            self._run,
            self.allow_repeated_rows or repeats,
        )
        train_seed, self._eval_seed = seeds.split_seed(seed)
        train_seed = seeds.fold_seed(train_seed, self._reducer.index)
        self._device = devices.short_name(self.agent.steps.device)
        if devices.requested() not in (None, self._device):
            warnings.warn(
                f"The run takes place on {self._device}, where the agent is. For "
                f"{devices.requested()}, build the agent under the same tf.device.",
                stacklevel=2,
            )
        # Inside a strategy's scope, the replay buffer and all other state would be
        # mirrored on every device.
        self._runner = replicas.outside(lambda: self._make_runner(train_seed))
        self._constraint = self.agent.data_request.constraint
        self._traced = None if eager else TracedSettings(self.agent)
        self._diagnostics = Diagnostics(self.agent, env)
        evaluated = self._others or ({"": env} if env else {})
        self._evaluated = EvaluatedTask(evaluated if self._run else {})
        self._snapshots = self._run and Snapshots(
            self._run, self.agent, self._runner, env, self._evaluated
        )
        self._publisher = None
        if self.publish_to is not None and self._chief:
            self._publisher = Publisher(
                self.agent, self._run, self.publish_to, self.publish_best
            )
        self._pace, self._stride = Pace(), self._runner.stride
        self._started = self._sound = self._has_a_best = False
        self._failure: BaseException | None = None  # Raised once the run is saved.

    def _make_runner(self, seed: tf.Tensor) -> Runner:
        agent, source = self.agent, self._source
        with devices.scope(self._device):
            if isinstance(source, LoggedData):
                share = self.held_out or 0.0
                return for_data(agent, source, seed, self._mode, share, self._task)
            options = self._bonus, self.overlap, self._competition.pool, self._shown
            return runners.runner_for(agent, source, seed, self._mode, *options)

    def run(self, steps: int) -> dict[str, float]:
        """Trains until the run has `steps` steps in total, rounded up to rollouts.

        A bandit on logged data stops sooner, once it has seen all the rows. On Ctrl-C
        or SIGTERM the trainer saves, then raises `KeyboardInterrupt` or `SystemExit`,
        or calls the program's own signal handler and returns. If an environment fails,
        it saves the last sound state, then raises a `SestetError`.

        Returns:
            The last log entry; empty if there was nothing left to do.
        """
        is_number = isinstance(steps, numbers.Real) and not isinstance(steps, bool)
        if not is_number or not 1 <= steps < math.inf:
            raise SestetError(f"steps must be a positive number, got {steps!r}.")
        if self._traced and (complaint := self._traced.complaint()):
            raise complaint
        steps = int(min(steps, self._runner.last_step))
        line: dict[str, float] = {}
        with DeferredSignals() as signals, contextlib.ExitStack() as stack:
            stack.enter_context(devices.scope(self._device))
            stack.enter_context(workers.plain_errors(self._reducer))
            stack.enter_context(compilation.plain_errors(self._mode))
            self._bar = Progress(steps, self.progress and self._chief)
            self._require_agreement(steps)
            self._evaluated.proceed()
            self._open(stack)
            stack.callback(self._bar.close)
            stack.callback(self._runner.settle)
            self._sound, self._failure = False, None
            try:
                line = self._train(steps, signals)
            except Exception:
                if self._snapshots:
                    with contextlib.suppress(SestetError):  # Such as a full disk.
                        self._snapshots.rescue_best()
                raise
            self._sound = True
            if isinstance(self._failure, Interrupted) and not signals.received:
                raise SestetError("The environment of another worker has failed.")
            if self._failure:
                raise self._failure
            self._evaluated.pause()
        return line

    def _require_agreement(self, steps: int) -> None:
        """Checks the settings in which differing workers would deadlock."""
        schedule = ("log_every", "eval_every", "checkpoint_every", "eager")
        agreed = {name: str(getattr(self, name)) for name in schedule}
        agreed |= {"steps": str(steps), "run_dir": str(self._run is None)}
        workers.require_agreement(self._reducer, self._experiment | agreed)

    def _open(self, stack: contextlib.ExitStack) -> None:
        """Locks the run directory, and resumes from its last checkpoint, if any."""
        self._logs, latest = None, 0
        if self._run and self._record and self._snapshots:
            stack.enter_context(files.locked(self._run.own))
            self._record.require_free(self.allow_changes)
            if self._chief:
                self._record.open(self._marks)
                shown.keep(self._shown, self._run)
            latest = self._snapshots.latest()
        if not self._sound or (self._run and latest != self.step):
            if self._started and not latest:
                raise SestetError(
                    "This trainer has no checkpoint to resume from. Make a new agent "
                    "and a new trainer."
                )
            if self._record and self._snapshots:
                self._record.restore(self._snapshots, latest)
            if not latest:
                shared = [*self.agent.variables, *modules.variables_in(self._bonus)]
                reduction.copy_from_chief(self._reducer, shared)
                shown.teach_once(self._shown, self.agent, self._mode)
            self._runner.start(restored=latest > 0)
            if not latest:
                self._require_a_choice()
            self._history.open(latest > 0, self._chief)
            self.step, self._started = latest, True
        if self._run and self._record and self._chief:
            self._record.write_changes(self.step)
            self._logs = stack.enter_context(
                contextlib.closing(Logs(self._run, self.step))
            )
        self._bar.say(self._describe())

    def _require_a_choice(self) -> None:
        try:
            self._diagnostics.require_a_choice()
        except SestetError:
            # Free the folder, so that the user can rerun with either `info_keys`.
            if self._record and self._chief:
                self._record.withdraw()
            raise

    def _describe(self) -> str:
        parts = [*self._runner.describe(), self._device]
        if (count := replicas.copies_of(self.agent.steps)) > 1:
            parts.append(f"learning on {count} devices")
        if self._reducer.workers > 1:
            parts.append(f"on each of {self._reducer.workers} workers")
        if self._shown:
            parts.append(shown.describe(self._shown))
        if self.step:
            parts.append(f"from step {self.step:,}")
        if restored := self._snapshots and self._snapshots.task.restored:
            parts.append(f"with {', '.join(restored)} as saved")
        if isinstance(self._source, LoggedData):
            parts[0] = f"{self._source.description}\n{parts[0]}"
        return ", ".join(parts)

    def _train(self, steps: int, signals: DeferredSignals) -> dict[str, float]:
        periods = self.log_every, self.eval_every, self.checkpoint_every
        cadence, warmup = Cadence(self.step, steps, *periods), self._runner.warmup
        line: dict[str, float] = {}
        pace, score, over, logging = self._pace, None, self.step >= steps, True
        while not over:
            if logging and self._chief:
                self._diagnostics.look_ahead(steps - self.step)
            before, began = self.step, time.monotonic()
            ahead = cadence.next_stop(before, warmup) - before
            count = min(pace.count, -(-ahead // self._stride))
            try:
                self._advance(count, cadence.ever_evaluates)
            except EnvironmentStoppedError as stop:
                count, self._failure = stop.iterations, stop.cause
            self.step += count * self._stride
            self._note_cost(None)
            if self._record and self._chief:
                self._record.add_new_bindings()
            over, logging = self.step >= steps, cadence.logs(before, self.step)
            if logging or not pace.compiled:
                self._runner.settle()
            seconds = time.monotonic() - began
            pace.record(self.step - before, seconds)
            if logging:
                line = self._log(cadence.evaluates(before, self.step))
                competes = self._competition.opponents
                score = line.get("eval_return" if competes else "episode_return", score)
                try:
                    over |= self._call_back(line)
                except (BrokenPipeError, Interrupted) as error:
                    # The state is still safe to save.
                    self._failure = self._failure or error
            over |= self._failure is not None
            self._bar.update(self.step, score)

            # All workers must decide alike, so they share their timings and signals.
            local = [over, signals.received, seconds, cadence.seconds_unsaved()]
            everywhere = workers.gather(self._reducer, local)
            ended, received, seconds, unsaved = everywhere.max(0)
            signals.received = signals.received or round(received)
            over = bool(ended or received)
            if cadence.saves(before, self.step, unsaved, over):
                self._save(is_last=over and not (received or self._failure))
                cadence.note_saved(self.step)
            pace.adapt(count, seconds)
            if before < warmup <= self.step:
                pace.count = 1  # Updates start now, so iterations take far longer.
        caveat = self._runner.caveat(self.step)
        if line and self._chief and not (signals.received or self._failure):
            if caveat:
                warnings.warn(caveat, stacklevel=3)
            if cadence.ever_evaluates or self._publisher:
                kept = (
                    self._snapshots.best_step if self._snapshots else self._has_a_best
                )
                self._diagnostics.conclude(bool(kept), bool(self._publisher))
        return line

    def _call_back(self, line: dict[str, float]) -> bool:
        """Whether any callback asks to end the run."""
        ends = False
        if self._chief and self.callbacks:
            if not self._failure:  # A failed environment may not answer.
                self._evaluated.pause()
            ends = call_all(self.callbacks, line, self)
            self._evaluated.proceed()
        if self._logs:
            self._logs.extend(line)
        if self._traced and not self._failure:
            self._failure = self._traced.complaint()
        return ends

    def _advance(self, count: int, evaluates: bool) -> None:
        """Runs iterations, and prepares evaluation and export during the first.

        XLA compiles the first iteration on one core without holding the GIL, so another
        thread can work meanwhile. For PPO on CartPole, that hides 1.5 of the first 9
        seconds of work.
        """
        idle = self._runner.is_one_call and not self._pace.compiled
        # Two threads in one Sonnet module would mix up its name scopes.
        idle &= not tf.config.functions_run_eagerly()
        if not (idle and self._evaluation.are_in_graph):
            self._runner.advance(count)
            return

        def prepare() -> None:
            with devices.scope(self._device):
                if evaluates:
                    self._evaluation.compile()
            if self._snapshots:
                self._snapshots.prepare()

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            prepared = thread.submit(prepare)
            self._runner.advance(count)
            prepared.result()

    def _log(self, evaluating: bool) -> dict[str, float]:
        """Makes and writes a log entry, from the totals since the last one."""
        self._runner.health.check_weights()
        line = {"step": self.step, **self._runner.take_line()}
        if self._constraint:
            line[final_scores.LIMIT] = self._constraint.limit
        if rate := self._pace.take_rate():
            line["steps_per_second"] = round(rate, 1)
        if evaluating and self._chief and not self._failure:
            try:
                line |= self._evaluate(line)
            except (SestetError, Interrupted) as error:
                # The training state is still safe to save.
                self._failure = error
        if self._chief:
            self._diagnostics.read(line)
        if self._logs:
            self._logs.write(line, self._runner.histograms)
        return line

    @functools.cached_property
    def _evaluation(self) -> periodic.PeriodicEvaluation:
        opponents = self._competition.opponents
        episodes = max(self.eval_episodes, self.eval_games if opponents else 0)
        options = self._mode, episodes, self.eval_sample, opponents
        others = periodic.by_name(self.eval_env)
        return periodic.PeriodicEvaluation(self.agent, self._task, others, *options)

    def _evaluate(self, line: dict[str, float]) -> dict[str, float]:
        scores = self._evaluation(
            seeds.fold_seed(self._eval_seed, self.step // self._stride)
        )
        metric = "eval_return" if scores else "episode_return"
        if metric in line | scores:
            final = final_scores.of_line(line | scores, metric)
            self._has_a_best |= not final.is_over
            self._note_cost(final.cost)
            if self._snapshots:
                self._snapshots.offer_best(self.step, final.score, final.cost)
        return scores

    def _note_cost(self, cost: float | None) -> None:
        if self._constraint:
            last_cost.note(self.agent, cost)

    def _save(self, is_last: bool) -> None:
        self._runner.settle()
        self._runner.health.check_weights()
        if self._logs:
            self._logs.sync()
        if self._snapshots:
            self._snapshots.save(self.step)
        if self._publisher:
            best_step = self._snapshots.best_step if self._snapshots else None
            self._publisher.offer(best_step, is_last)
