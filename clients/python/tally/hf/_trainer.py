"""transformers.Trainer, with a job in place of its training loop."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import transformers
from torch.optim.lr_scheduler import ReduceLROnPlateau
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import TrainOutput, speed_metrics

from tally import _link, _random
from tally._capture.tracer import refuse_if_tracing
from tally._data import Collate
from tally._errors import UsageError
from tally._job import Job
from tally.hf import _refusals
from tally.hf._batches import Batches
from tally.hf._evaluation import Collated, Evaluation
from tally.hf._events import Events
from tally.hf._loss import Loss

PROGRESS_BARS = ("ProgressCallback", "NotebookProgressCallback")

_jobs_done: Counter[Path] = Counter()  # By output_dir.


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes the arguments of transformers.Trainer; docs/huggingface.md lists those it refuses.

    A batch of `per_device_train_batch_size` is a slice, and `gradient_accumulation_steps` of them
    are a step, on any cluster.

    Args:
        job_options: Arguments of tally.Job that Trainer has no name for, such as `ema` or `wire`;
            and the `engine` of Job.run.

    Attributes:
        job: The tally.Job, once `train` has made it.
    """

    model: Any
    control: Any
    job: Job | None = None
    _events: Events | None = None  # During the job's loop.

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *others: Any,
        job_options: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> None:
        args = args or transformers.TrainingArguments(output_dir="tmp_trainer")
        self._job_options = dict(job_options or {})
        _refusals.check_arguments(args)
        _refusals.check_job_options(self._job_options)
        args._n_gpu = min(args.n_gpu, 1)  # Or the batch would grow with the host's GPUs.
        _random.seed(args.seed)
        super().__init__(model, args, *others, **named)
        callbacks = self.callback_handler.callbacks
        # tally shows the progress itself, and no lane sees every step.
        for place, callback in enumerate(callbacks):
            if type(callback).__name__ in PROGRESS_BARS:
                callbacks[place] = transformers.PrinterCallback()

    @property
    def state(self) -> Any:
        refuse_if_tracing("it reads trainer.state, which changes between steps")
        return self._state

    @state.setter
    def state(self, state: Any) -> None:
        self._state = state

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        """Runs the job, or resumes it. Afterwards every lane has the final model and state."""
        self._check(resume_from_checkpoint, trial)
        start = time.time()
        super().train()  # It prepares the model.
        try:
            batches = Batches(self.get_train_dataloader(), self.args)
            self._begin(batches, ignore_keys_for_eval)
            loss = self._run(batches, ignore_keys_for_eval)
        finally:
            self.is_in_train, self._events = False, None
            if self.neftune_noise_alpha is not None:
                self.neftune_hook_handle.remove()
        return self._end(loss, start)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """From compute_loss, the figures are averaged like the loss, and no callback sees them."""
        if self._events is not None:
            if not (self._events.is_in_hook or self.model.training):
                return  # It is a slice of an evaluation.
            self._events.record(logs)
            if not self._events.is_in_hook:
                return
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Saves in one lane."""
        folder = Path(output_dir or self.args.output_dir)
        if (folder / "job.yaml").exists() and (folder / "checkpoints").is_dir():
            raise UsageError(
                f"{folder} is a run's folder, with a model.safetensors of its own; choose another "
                "output_dir, or another --out"
            )
        if self.is_world_process_zero():
            super().save_model(output_dir, _internal_call)

    def is_world_process_zero(self) -> bool:
        """As `Job.is_main`, and true in whichever lane runs the callbacks."""
        if self._events is not None and self._events.is_in_hook:
            return True
        return self.job.is_main if self.job else _link.lane is None or _link.lane.is_main

    def is_local_process_zero(self) -> bool:
        return self.is_world_process_zero()

    def hyperparameter_search(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "tally.hf.Trainer refuses hyperparameter_search, since each lane would choose trials "
            "of its own; run the script once for each trial"
        )

    def _inner_training_loop(self, *_: Any, **__: Any) -> None:
        """The job takes its place."""

    def _check(self, checkpoint: str | bool | None, trial: Any) -> None:
        if trial is not None:
            self.hyperparameter_search()
        if self.job is not None and self.model_init is None:
            raise UsageError(
                "train() is called again, but the optimizer's state has stayed with the first "
                "job; make a new Trainer, with job_options={'start_from': RUN} to keep that state"
            )
        _refusals.check_arguments(self.args)  # The script may have changed them.
        _refusals.check_subclass(self, Trainer)
        _refusals.check_callbacks(self.callback_handler.callbacks)
        _refusals.check_resume(checkpoint, self.args.output_dir)

    def _begin(self, batches: Batches, ignore_keys: list[str] | None) -> None:
        """In every lane, as all that comes before the loop."""
        args, handler = self.args, self.callback_handler
        self.model = self.model_wrapped = self.accelerator.prepare(self.model)  # For autocast.
        self.create_optimizer_and_scheduler(batches.steps)
        handler.model, handler.optimizer = self.model, self.optimizer
        handler.lr_scheduler = self.lr_scheduler
        everyone = [*handler.callbacks, self.control]
        self.state = transformers.TrainerState(
            train_batch_size=batches.size,
            stateful_callbacks=[each for each in everyone if isinstance(each, ExportableState)],
        )
        self.state.compute_steps(args, batches.steps)
        epochs = math.ceil(batches.steps / batches.steps_per_epoch)
        self.state.init_training_references(self, batches.steps, epochs, None)
        self.model.zero_grad()
        self.control = handler.on_train_begin(args, self.state, self.control)
        if args.eval_on_start:
            self.evaluate(ignore_keys=ignore_keys)
        self.control = handler.on_epoch_begin(args, self.state, self.control)
        self.control = handler.on_step_begin(args, self.state, self.control)

    def _run(self, batches: Batches, ignore_keys: list[str] | None) -> float:
        """Returns the mean loss."""
        args, events = self.args, Events(self, batches)
        options = dict(self._job_options)
        engine = options.pop("engine", "torch" if self._loss_may_follow_callbacks() else "auto")
        collate = batches.collate
        if events.eval_every is not None:
            evaluation = Evaluation(self, ignore_keys)
            collate = partial(unless_collated, collate)
            options |= {
                "evaluate": (evaluation, evaluation.measure),
                "score": evaluation.score,
                "eval_every": events.eval_every,
                "keep_best": self._keep_best(),
            }
        if isinstance(self.lr_scheduler, ReduceLROnPlateau):
            options["plateau_on"] = self._metric()
        output_dir = Path(args.output_dir).absolute()
        done = _jobs_done[output_dir]
        _random.job_seed = args.seed
        job = Job(
            self.model,
            self.optimizer,
            batches.dataset,
            global_batch=batches.size * batches.accumulated,
            slice_size=batches.size,
            steps=batches.steps,
            sampler=batches.sampler,
            collate_fn=collate,
            num_workers=args.dataloader_num_workers,
            scheduler=self.lr_scheduler,
            clip_grad_norm=args.max_grad_norm if 0 < (args.max_grad_norm or 0) < math.inf else None,
            log_every=events.log_every,
            out=Path(args.output_dir, "tally", f"stage-{done + 1}" if done else ""),
            **options,
        )
        events.attach(job)
        self.job, self._events = job, events
        loss = Loss(self, batches)
        self.model.train()

        def begin_slice(step: int) -> int:
            events.turn_to(step)
            return batches.in_step(step)

        job._run_function(loss.of, engine, begin_slice)
        _jobs_done[output_dir] += 1
        return events.finish()

    def _loss_may_follow_callbacks(self) -> bool:
        """A callback's numbers change between steps, and a captured loss would not see that."""
        has_own_loss = self.compute_loss_func is not None or _refusals.overrides(
            self, "compute_loss", transformers.Trainer
        )
        return has_own_loss and any(
            not type(each).__module__.startswith("transformers.")
            for each in self.callback_handler.callbacks
        )

    def _metric(self) -> str:
        return str(self.args.metric_for_best_model or "loss").removeprefix("eval_")

    def _keep_best(self) -> str | None:
        if not self.args.load_best_model_at_end:
            return None
        metric, greater = self._metric(), bool(self.args.greater_is_better)
        if metric not in ("loss", "accuracy"):
            return f"{'max' if greater else 'min'}:{metric}"
        if greater != (metric == "accuracy"):
            raise UsageError(
                f"tally.hf.Trainer refuses greater_is_better={greater} for the {metric}; remove "
                "it, or return the figure from compute_metrics under another name"
            )
        return metric

    def _end(self, loss: float, start: float) -> Any:
        assert self.job is not None
        state = self.state
        state.is_world_process_zero = state.is_local_process_zero = self.job.is_main
        examples = self.job.result["examples"]
        metrics = speed_metrics("train", start, num_samples=examples, num_steps=state.global_step)
        metrics["train_loss"] = loss
        self.log(metrics)
        self.control = self.callback_handler.on_train_end(self.args, state, self.control)
        return TrainOutput(state.global_step, loss, metrics)


def unless_collated(collate: Collate, examples: list[Any]) -> Any:
    """A job has one collate_fn, and the evaluation has used its own."""
    return examples if isinstance(examples, Collated) else collate(examples)
