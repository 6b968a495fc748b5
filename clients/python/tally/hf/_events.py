"""What a Trainer does between steps: it calls callbacks, logs and saves. Here that is a hook."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau
from transformers import DefaultFlowCallback, TrainerCallback

from tally._errors import UsageError, Warnings
from tally._hooks import means_in
from tally._job import Job
from tally._patches import replaced
from tally.hf._batches import Batches
from tally.hf._carried import Carried
from tally.hf._evaluation import prefixes_of
from tally.hf._refusals import overrides

STEPS_PER_LINE = 100  # Unless the Trainer logs by steps.
LOGGED_LOSS = "logged_loss"  # In a line of the history: the "loss" of the Trainer's own log.
TIMES = ("_runtime", "_per_second", "_preparation_time")


@dataclass
class Progress:
    step: int = 0  # Of the latest hook.
    loss: float = 0.0  # The sum over the steps until then.
    logged_step: int = 0
    logged_loss: float = 0.0


class Events:
    """Make it once the callbacks have been told that training begins."""

    def __init__(self, trainer: Any, batches: Batches) -> None:
        self._trainer, self._batches = trainer, batches
        self._args, self._state = trainer.args, trainer.state
        self._earlier_log = list(self._state.log_history)
        self._progress = Progress()
        self._own_step = 0  # Of the latest hook that this lane has run.
        self._warn = Warnings()
        callbacks = self._callbacks = trainer.callback_handler.callbacks
        self._control = trainer.control
        self._carried = Carried(
            {"progress": self._progress, "state": self._state, "control": self._control}
            | {f"{type(each).__name__}[{place}]": each for place, each in enumerate(callbacks)}
        )
        logs_by_steps = self._args.logging_strategy == "steps"
        self.log_every: int = self._state.logging_steps if logs_by_steps else STEPS_PER_LINE
        self.eval_every: int | None = {
            "steps": self._state.eval_steps,
            "epoch": batches.steps_per_epoch,
        }.get(self._args.eval_strategy.value)
        self.is_in_hook = False
        self._job: Job
        self._evaluation: dict[str, float] | None = None  # The cluster's, until it is reported.
        self._is_recorded = False  # Whether the history has what is being logged.

    def attach(self, job: Job) -> None:
        """Hooks come at every line of the history and make one, so each line's loss counts once."""
        self._job = job
        intervals = {self.log_every, self.eval_every, self._batches.steps_per_epoch, job.steps}
        if self._args.save_strategy == "steps":
            intervals.add(self._state.save_steps)
        if self._args.logging_first_step or any(
            overrides(callback, event, TrainerCallback, DefaultFlowCallback)
            for callback in self._callbacks
            for event in ("on_step_begin", "on_step_end")
        ):
            intervals.add(1)
        ordered = sorted(int(each) for each in intervals if each and each > 0)
        for place, steps in enumerate(ordered):
            if all(steps % shorter for shorter in ordered[:place]):
                job.every(steps=steps)(partial(self._hook, unless=ordered[:place]))

    def turn_to(self, step: int) -> None:
        self._carried.restore(self._job.state)
        self._state.global_step, self._state.epoch = step, self._batches.epochs_after(step)

    def record(self, logs: dict[str, Any]) -> None:
        """Adds what the script logs to the job's history."""
        if not self._is_recorded:
            self._job.log(
                {
                    name: value
                    for name, value in logs.items()
                    if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
                    if not name.endswith(TIMES)
                }
            )

    def finish(self) -> float:
        """Gives this lane the state of the whole job. Returns the mean loss."""
        self.turn_to(self._job.result["steps"])
        self._find_best_checkpoint()
        entries = (entry for line in self._job.history for entry in self._entries_of(line))
        self._state.log_history = [*self._earlier_log, *entries]
        return self._progress.loss / max(self._progress.step, 1)

    def _entries_of(self, line: dict[str, Any]) -> Iterator[dict[str, Any]]:
        when = {"epoch": self._batches.epochs_after(line["step"]), "step": line["step"]}
        logged = {name: value for name, value in line.get("metrics", {}).items() if name != "epoch"}
        if LOGGED_LOSS in logged:
            yield training_log(logged.pop(LOGGED_LOSS), line) | when
        if "eval" in line:
            averaged = means_in(line["eval"].get("ema", {}))
            figures = means_in(line["eval"]) | {f"ema/{k}": v for k, v in averaged.items()}
            yield from (logs | when for logs in self._by_set(figures))
        if logged:
            yield logged | when

    def _hook(self, unless: list[int]) -> None:
        job, progress = self._job, self._progress
        if any(job.step % steps == 0 for steps in unless):
            return  # The hook of a shorter interval has run.
        self.turn_to(job.step)
        self._check_log_history()
        self._find_best_checkpoint()
        progress.loss += (job.latest["loss"] or 0) * (job.step - progress.step)
        progress.step = job.step
        self._evaluation = job.evaluation
        job.log(epoch=self._state.epoch)
        with (
            replaced(self, "is_in_hook", True),
            replaced(self._state, "is_world_process_zero", True),
            replaced(self._state, "is_local_process_zero", True),
        ):
            self._between_steps()
        self._carried.store(job.state)

    def _check_log_history(self) -> None:
        step, log = self._job.step, self._state.log_history
        log[:] = [entry for entry in log if entry["step"] < step]  # The hook may be run again.
        has_missed = self._own_step not in (self._progress.step, step)
        self._own_step = step
        if has_missed and any(
            not type(each).__module__.startswith("transformers.") for each in self._callbacks
        ):
            self._warn(
                "callbacks go on in a new process. It has their attributes that are numbers, but "
                "neither their others, nor the earlier entries of state.log_history"
            )

    def _between_steps(self) -> None:
        control, step = self._control, self._job.step
        self._send("on_step_end")
        self._obey()
        ends_epoch = step % self._batches.steps_per_epoch == 0
        if control.should_epoch_stop and not (ends_epoch or control.should_training_stop):
            raise UsageError(
                "a callback sets should_epoch_stop, but all epochs have one length; set "
                "should_training_stop, or shorten the data set"
            )
        if ends_epoch or control.should_training_stop:
            self._send("on_epoch_end")
            self._obey()
        if self._evaluation is not None:
            raise UsageError(
                "a callback clears should_evaluate, but the cluster has evaluated already; choose "
                "the steps with eval_steps"
            )
        if control.should_training_stop:
            control.should_training_stop = False  # A run may be started from this one.
            if step < self._job.steps:
                self._job.stop()
            return
        if ends_epoch:
            self._send("on_epoch_begin")
        self._send("on_step_begin")

    def _send(self, event: str, **more: Any) -> None:
        send = getattr(self._trainer.callback_handler, event)
        self._trainer.control = send(self._args, self._state, self._control, **more)
        self._adopt_control()

    def _adopt_control(self) -> None:
        """A callback may answer with a new one."""
        vars(self._control).update(vars(self._trainer.control))
        self._trainer.control = self._control

    def _obey(self) -> None:
        control, progress, job = self._control, self._progress, self._job
        if control.should_log and job.step > progress.logged_step:
            loss = (progress.loss - progress.logged_loss) / (job.step - progress.logged_step)
            progress.logged_step, progress.logged_loss = job.step, progress.loss
            job.log({LOGGED_LOSS: loss})
            self._log(training_log(loss, job.latest))
        if control.should_evaluate:
            self._evaluate()
        if control.should_save:
            # Only the servers have the optimizer's state.
            with replaced(self._args, "save_only_model", True):
                self._trainer._save_checkpoint(self._trainer.model, None)
            self._send("on_save")

    def _log(self, logs: dict[str, Any]) -> None:
        with replaced(self, "_is_recorded", True):
            self._trainer.log(logs)
        self._adopt_control()

    def _evaluate(self) -> None:
        trainer = self._trainer
        if self._evaluation is None:
            self._evaluate_out_of_turn()
            return
        figures, self._evaluation = self._evaluation, None
        metrics: dict[str, Any] = {}
        for logs in self._by_set(figures):
            self._log(logs)
            self._send("on_evaluate", metrics=logs)
            metrics |= logs
        is_best = trainer._determine_best_metric(metrics=metrics, trial=None)
        if self._args.save_strategy == "best":
            self._control.should_save = is_best

    def _by_set(self, figures: dict[str, float]) -> list[dict[str, Any]]:
        """Trainer logs each set's figures apart, and has no loss of them all."""
        logs: dict[str, dict[str, Any]] = {prefix: {} for prefix in prefixes_of(self._trainer)}
        for name, value in figures.items():
            if fitting := [each for each in logs if name.removeprefix("ema/").startswith(each)]:
                logs[max(fitting, key=len)][f"eval_{name}"] = value
        return list(logs.values())

    def _evaluate_out_of_turn(self) -> None:
        """In this lane alone, so the servers do not hear of it."""
        trainer = self._trainer
        if self._args.load_best_model_at_end or isinstance(trainer.lr_scheduler, ReduceLROnPlateau):
            self._warn(
                f"the evaluation of step {self._job.step} is none of eval_strategy's, and counts "
                "neither for the best model nor for a plateau"
            )
        metrics = trainer.evaluate()
        self._adopt_control()
        if not self._args.load_best_model_at_end:
            trainer._determine_best_metric(metrics=metrics, trial=None)

    def _find_best_checkpoint(self) -> None:
        folder = Path(self._args.output_dir, f"checkpoint-{self._state.best_global_step}")
        if folder.is_dir():
            self._state.best_model_checkpoint = str(folder)


def training_log(loss: float, line: dict[str, Any]) -> dict[str, Any]:
    figures = {"grad_norm": line.get("gradient_norm"), "learning_rate": line.get("lr")}
    return {"loss": loss} | {name: value for name, value in figures.items() if value is not None}
