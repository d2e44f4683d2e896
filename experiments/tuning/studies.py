"""An Optuna study that any number of processes share, and that outlives them."""

import contextlib
import pathlib
import time
from collections.abc import Iterator
from typing import Any

import filelock

from sestet.utils.errors import SestetError, import_extra

_VOID = "void"
_ATTEMPTS = 3


def _storage(optuna: Any, place: str) -> Any:
    if "://" not in place:
        return optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend(place)
        )
    return optuna.storages.RDBStorage(place, engine_kwargs={"pool_pre_ping": True})


class Study:
    """Hands out trials until `total` have been made, by this process and any others.

    Args:
        storage: A database's URL or a journal file; by default a file in `folder`.
        name: The study's name.
        folder: Holds the trials' runs, and locks that show which trials are running.
        total: How many trials are wanted.
        seed: The sampler's seed; unused with a `storage`, which processes may share.
    """

    def __init__(
        self,
        storage: str | None,
        name: str,
        folder: pathlib.Path,
        total: int,
        seed: int,
    ) -> None:
        self._optuna = optuna = import_extra("optuna", "Tuning", "tune")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._folder, self._total, self._states = folder, total, optuna.trial.TrialState
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._study = optuna.create_study(
                    storage=_storage(optuna, storage or str(folder / "study.log")),
                    pruner=optuna.pruners.MedianPruner(n_warmup_steps=3),
                    study_name=name,
                    direction="maximize",
                    load_if_exists=True,
                )
                break
            except Exception as error:  # Each database driver has its own error types.
                if attempt == _ATTEMPTS:
                    cause = str(error.__cause__ or error).partition("\n")[0]
                    raise SestetError(
                        f"The storage cannot be used: {cause:.300}"
                    ) from error
                time.sleep(attempt)  # Another process may be creating the tables.
        seed += len(self._study.trials)
        self._study.sampler = optuna.samplers.TPESampler(seed=None if storage else seed)
        self._void_abandoned()

    def _lock(self, number: int) -> filelock.FileLock:
        return filelock.FileLock(self._folder / "trials" / f"{number}.lock", timeout=0)

    def _void_abandoned(self) -> None:
        """Ends the trials of this folder whose processes were killed."""
        for trial in self._study.get_trials(states=[self._states.RUNNING]):
            if (self._folder / "trials" / str(trial.number)).exists():
                with contextlib.suppress(filelock.Timeout), self._lock(trial.number):
                    self._study.set_user_attr(f"{_VOID} {trial.number}", True)
                    self._study.tell(
                        trial.number, state=self._states.FAIL, skip_if_finished=True
                    )

    def _counted(self) -> list[Any]:
        marks, trials = self._study.user_attrs, self._study.get_trials(deepcopy=False)
        return [x for x in trials if f"{_VOID} {x.number}" not in marks]

    def trials(self) -> Iterator[tuple[Any, pathlib.Path]]:
        """Each new trial and its folder. The caller must `end` it."""
        while len(self._counted()) < self._total:
            trial = self._study.ask()
            if sum(x.number < trial.number for x in self._counted()) >= self._total:
                self.end(trial, "void")  # Another process took the last one just now.
                return
            with self._lock(trial.number):
                (folder := self._folder / "trials" / str(trial.number)).mkdir(
                    exist_ok=True
                )
                yield trial, folder

    def end(self, trial: Any, outcome: float | str) -> None:
        """Ends a trial with a score, or "pruned", "failed" or "void" (not counted)."""
        if outcome == _VOID:
            self._study.set_user_attr(f"{_VOID} {trial.number}", True)
        if isinstance(outcome, str):
            state = self._states.PRUNED if outcome == "pruned" else self._states.FAIL
            self._study.tell(trial, state=state)
        else:
            self._study.tell(trial, outcome)

    def best(self) -> Any:
        """The best trial that has ended, or None."""
        ended = self._study.get_trials(states=[self._states.COMPLETE])
        return max(ended, key=lambda x: x.value, default=None)
