"""The job: its settings, and its life from registration to the final weights."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tally import _arguments, _earlier_jobs, _link, _random
from tally._arguments import Interval, check_choice, check_counts, given, parse_interval
from tally._capture.choice import CapturedFunction, EngineName, Setting
from tally._capture.tracer import refuse_if_tracing
from tally._data import Collate, Data, Slice
from tally._determinism import Determinism
from tally._embeddings import stored
from tally._embeddings.tables import Table, find_tables
from tally._errors import UsageError
from tally._figures import LossFunction, figures_of
from tally._hooks import Call, Figures, Hook, Hooks, Plateau, Score, as_numbers
from tally._loop import Loop, Measure, Parts
from tally._optimizer import GroupSchedule, Optimizers
from tally._settings import Settings
from tally._tensors import Tensors
from tally._variables import Variables
from tally._vectors.layout import Layout

AnyHook = TypeVar("AnyHook", bound=Hook)

LEFT_EARLY = (
    "the loop was left before the job's end, but it sees only some of the slices; "
    "in place of break, give the job steps= or patience=, or call job.stop() in a hook"
)


class Job:
    """Trains a model, by `run` or by a loop over its batches: any slice, perhaps twice.

    The servers hold the weights and run the optimizer. When the loop ends, the model has the final
    weights. docs/pytorch.md says what the loop may do.

    Args:
        optimizer: One of torch.optim's, or a list of them.
        train_set: A map-style data set, or an IterableDataset.
        global_batch: Examples per optimizer step, over the whole cluster.
        slice_size: The most examples in one batch of the loop. Default 32.
        epochs: The job's length; or else `steps`.
        shuffle: By default, it does unless there is a `sampler`.
        num_workers: Processes that load ahead, for each lane.
        scheduler: One, or a list. Takes a step after each of the optimizer's, or with
            `schedule_by="epoch"` after each epoch. ReduceLROnPlateau follows evaluations.
        plateau_on: The metric that ReduceLROnPlateau goes by. Default: in its mode "min" the loss,
            and otherwise that of `keep_best`, or the accuracy.
        evaluate: A data set, and a function of one of its batches. That returns the mean loss, or
            means by name, with "loss" among them. "weight" says over how many they are, if not the
            examples. With `score`, it also returns tensors with a row for each example.
        score: Gets those rows for the whole set, in order, and returns figures by name.
        eval_every: Steps, or {"epochs": N}. Default: each epoch.
        checkpoint_every: The same, for checkpoints that are kept for good.
        log_every: The steps between lines of the history. Default 100.
        ema: The decay of averaged weights, which the servers keep; see `Job.ema`.
        start_from: "RUN" or "RUN@STEP", whose weights, optimizer state and step it goes on from.
        store_frozen: False leaves frozen parameters to the script, out of the run's files. By
            default that is done for LoRA adapters.
        sparse_embeddings: False makes those with sparse=True travel whole, as other tensors do.
        keep_best: Ends with the weights that evaluate best by "loss", "accuracy", "min:NAME" or
            "max:NAME".
        patience: Ends the job after so many evaluations that are no better than the best.
        wire: For slow networks, like `staleness` and `catch_up`; see docs/performance.md.
        threads_per_slice: PyTorch's threads. They change the order of sums.
        deterministic: False lets PyTorch choose algorithms that are faster, and do not repeat.
        out: The run's folder, if the program is run without tally. Default: runs/SCRIPT.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | Sequence[Optimizer],
        train_set: Any,
        *,
        global_batch: int,
        slice_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        scheduler: LRScheduler | Sequence[LRScheduler] | None = None,
        schedule_by: Literal["step", "epoch"] = "step",
        plateau_on: str | None = None,
        clip_grad_norm: float | None = None,
        evaluate: tuple[Any, Measure] | None = None,
        score: Score | None = None,
        eval_every: Interval | None = None,
        checkpoint_every: Interval | None = None,
        log_every: int | None = None,
        keep_best: str | None = None,
        patience: int | None = None,
        ema: float | None = None,
        start_from: str | os.PathLike[str] | None = None,
        store_frozen: bool | None = None,
        sparse_embeddings: bool = True,
        on_nonfinite: Literal["stop", "skip"] = "stop",
        reproducible: Literal["warn", "require"] = "warn",
        wire: Literal["fp32", "bf16"] = "fp32",
        staleness: int = 0,
        catch_up: bool = False,
        threads_per_slice: int = 1,
        deterministic: bool = True,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        if (epochs is None) == (steps is None):
            raise UsageError("give the job either epochs= or steps=")
        schedulers: list[Any] = list(scheduler) if isinstance(scheduler, Sequence) else [scheduler]
        schedulers = [each for each in schedulers if each is not None]
        plateaus = [each for each in schedulers if isinstance(each, ReduceLROnPlateau)]
        if evaluate is None and (keep_best or patience):
            raise UsageError("keep_best and patience need evaluation; add evaluate=")
        if evaluate is None and (score or eval_every or plateaus):
            raise UsageError(
                "score, eval_every and ReduceLROnPlateau need evaluation; add evaluate="
            )
        check_counts(
            1,
            global_batch=global_batch,
            slice_size=slice_size,
            epochs=epochs,
            patience=patience,
            log_every=log_every,
            threads_per_slice=threads_per_slice,
        )
        check_counts(0, steps=steps, num_workers=num_workers, staleness=staleness)
        check_choice("wire", wire, "fp32", "bf16")
        check_choice("schedule_by", schedule_by, "step", "epoch")
        check_choice("on_nonfinite", on_nonfinite, "stop", "skip")
        check_choice("reproducible", reproducible, "warn", "require")

        self._model, self._optimizers = model, Optimizers(optimizer)
        self._schedulers = [each for each in schedulers if each not in plateaus]
        self._plateaus = plateaus
        self._data = Data(
            train_set,
            evaluate[0] if evaluate else None,
            collate_fn,
            sampler=sampler,
            shuffle=shuffle,
            steps=steps,
            global_batch=global_batch,
        )
        self._measure = evaluate[1] if evaluate else None
        self._loaders, self._threads = num_workers, threads_per_slice
        self._deterministic = deterministic
        self._folder, self._parent = _arguments.Folder(out), _arguments.parse_parent(start_from)
        self._store_frozen, self._sparse_embeddings = store_frozen, sparse_embeddings

        examples = self._data.size("train")
        steps_per_epoch = examples // global_batch if drop_last else -(-examples // global_batch)
        if steps_per_epoch == 0:
            raise UsageError(
                f"drop_last would leave out all {examples} examples, which do not fill one batch; "
                "lower global_batch"
            )
        self.steps: int = steps if steps is not None else (epochs or 0) * steps_per_epoch
        self._steps_per_epoch = steps_per_epoch
        self._schedule_every = self._steps_in({"epochs": 1}) if schedule_by == "epoch" else 1
        self._is_seeded = _random.is_seeded()

        direction, self._best_metric = _arguments.parse_keep_best(keep_best)
        self._needed_metric = self._best_metric or direction or ("loss" if patience else None)
        highest = self._needed_metric if direction == "accuracy" else None
        evaluations = parse_interval("eval_every", eval_every)
        checkpoints = parse_interval("checkpoint_every", checkpoint_every)
        self._hooks = Hooks(
            score,
            [
                Plateau(
                    each, plateau_on or ("loss" if each.mode == "min" else highest or "accuracy")
                )
                for each in plateaus
            ],
            self._steps_in(evaluations) if evaluations else steps_per_epoch,
            self._needed_metric,
        )
        self._fields: dict[str, Any] = {
            "program": "pytorch",
            "seed": _random.job_seed,
            "data": {"shuffle": self._data.shuffle} | given(drop_last=bool(drop_last)),
            "batch": {
                "global": global_batch,
                "slice": slice_size,
                "threads_per_slice": threads_per_slice,
            },
            "optimizer": {"clip_grad_norm": clip_grad_norm, "catch_up": bool(catch_up)},
            **({"epochs": epochs} if steps is None else {"steps": steps}),
            "keep_best": direction,
            "patience": patience,
            "on_nonfinite": on_nonfinite,
            "reproducible": reproducible,
            "wire": wire,
            "staleness": staleness,
        } | given(
            eval_every=evaluations,
            checkpoint_every=checkpoints and {"steps": self._steps_in(checkpoints)},
            log_every=log_every,
            ema=_arguments.parse_ema(ema),
        )

        self._state: Literal["new", "running", "left", "done"] = "new"
        self._is_main = _link.lane is None or _link.lane.is_main
        self._loop: Loop | None = None
        self._layout: Layout
        self._tensors: Tensors
        self._schedules: list[GroupSchedule]

    @property
    def step(self) -> int:
        """That of the batch in hand, from 0. In a hook, the number of steps that are done."""
        refuse_if_tracing("it reads job.step, which changes between steps")
        return self._loop.step if self._loop else 0

    @property
    def epoch(self) -> int:
        refuse_if_tracing("it reads job.epoch, which changes between steps")
        return self._loop.epoch if self._loop else 0

    @property
    def is_main(self) -> bool:
        """After the loop: true in one lane of the cluster. Until then: in those that may print."""
        self._refuse_if_left()
        return self._is_main

    @property
    def result(self) -> dict[str, Any]:
        """What result.json holds, once the loop has ended."""
        return dict(self._after_the_loop("result"))

    @property
    def history(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl, once the loop has ended."""
        return list(self._after_the_loop("history"))

    @property
    def ema(self) -> dict[str, Any]:
        """The averaged weights, once the loop has ended, for `model.load_state_dict`."""
        if "ema" not in self._fields:
            raise UsageError("this job keeps no averaged weights; give it ema=0.999")
        return dict(self._after_the_loop("ema"))

    @property
    def state(self) -> dict[str, Any]:
        """Numbers by name that hooks and the loop share. Set their first values before the loop."""
        refuse_if_tracing("it reads job.state, which changes between steps")
        if self._loop is not None and self._loop.is_evaluating:
            raise UsageError("the evaluate= function cannot use job.state; use it in score=")
        return self._hooks.state.values

    @property
    def evaluation(self) -> dict[str, float] | None:
        """In a hook: this version's figures, if it is evaluated, with the average's as ema/NAME."""
        return self._in_hook("job.evaluation").evaluation

    @property
    def latest(self) -> dict[str, Any]:
        """In a hook: this version's line of the history, without what hooks add to it."""
        return self._in_hook("job.latest").line

    def every(
        self, *, steps: int | None = None, epochs: int | None = None
    ) -> Callable[[AnyHook], AnyHook]:
        """Makes a function a hook, which runs in one lane after so many steps or epochs.

        The model then has that version's weights. docs/hooks.md says what a hook may do.
        """
        if (steps is None) == (epochs is None):
            raise UsageError("give job.every either steps= or epochs=")
        check_counts(1, steps=steps, epochs=epochs)
        apart = self._steps_in(given(steps=steps, epochs=epochs))
        return lambda hook: self._add_hook(apart, hook)

    def after_evaluation(self, hook: AnyHook) -> AnyHook:
        """Makes a function a hook that follows each evaluation."""
        if self._measure is None:
            raise UsageError("job.after_evaluation needs evaluation; add evaluate=")
        return self._add_hook(None, hook)

    def stop(self) -> None:
        """In a hook: ends the job at this version."""
        self._in_hook("job.stop()").stop = True

    def log(self, figures: Figures | None = None, /, **more: float | Tensor) -> None:
        """Adds figures to the history. Those from the loop are averaged, as the loss is."""
        refuse_if_tracing("it calls job.log, where it could return those figures in a dict")
        numbers = as_numbers({**(figures or {}), **more}, "job.log")
        if self._hooks.call is not None:
            self._hooks.call.logged |= numbers
        elif self._loop is None or not self._loop.log(numbers):
            raise UsageError("job.log belongs inside `for batch in job:`, or in a hook")

    def backward(
        self, loss: Tensor, weight: float | Tensor | None = None, metrics: Figures | None = None
    ) -> None:
        """Ends the batch. Call it once, in place of `loss.backward()` and `optimizer.step()`.

        Args:
            loss: A mean.
            weight: Over how many, if not the batch's examples: its tokens, or its class weights.
            metrics: More means over the same, by name, for the history.
        """
        if self._loop is None:
            raise UsageError("job.backward belongs inside `for batch in job:`")
        self._loop.backward(loss, weight, metrics or {})

    def run(self, loss_fn: LossFunction, engine: EngineName = "auto") -> None:
        """Trains to the job's end, in place of a loop. docs/capture.md says more.

        Args:
            loss_fn: Takes a batch, and returns its mean loss; or a dict with "loss", perhaps
                "weight", and metrics, as `backward` has them.
            engine: "tally" captures the function, for tally's engine to compute, or else refuses
                it. "torch" has PyTorch compute it. "auto" captures it if it can.
        """
        self._run_function(loss_fn, engine)

    def _run_function(
        self,
        function: LossFunction,
        engine: EngineName,
        per_step: Callable[[int], Any] | None = None,
    ) -> None:
        """With `per_step`, the function gets a pair: the batch, and `per_step(step)`."""
        check_choice("engine", engine, "auto", "tally", "torch")
        self._begin()
        if engine == "auto" and _earlier_jobs.has_run_in_pytorch(self._run_folder):
            engine = "torch"  # The run keeps the engine that it began with.
        for batch in self._run(None if engine == "torch" else function, engine, per_step):
            self.backward(*figures_of(function, batch))

    def __iter__(self) -> Iterator[Any]:
        self._begin()
        return self._run()

    def _begin(self) -> None:
        if self._state != "new" or (_link.lane is not None and _link.lane.taken):
            raise UsageError(
                "a job has one loop, which runs through all its epochs and ends before the next "
                "job's begins; remove the loop around it"
            )
        # Whatever has happened to the model and the optimizer since the job was made counts.
        optimizers = self._optimizers
        self._schedules = optimizers.tabulate(self._schedulers, self.steps, self._schedule_every)
        self._fields["optimizer"] |= optimizers.summarize(self._schedules)
        self._check_plateaus()
        folder = self._run_folder
        if self._parent is None:
            _earlier_jobs.warn_of_lost_state(optimizers, folder)
        store_frozen = self._store_frozen
        if store_frozen is None and _earlier_jobs.has_all_frozen(folder):
            store_frozen = True
        self._layout = Layout(
            self._model,
            optimizers,
            is_stale=self._fields["staleness"] > 0,
            store_frozen=store_frozen,
            tables=self._find_tables(folder),
        )
        self._tensors = Tensors(self._model, self._layout)
        self._hooks.state.begin_job()
        self._state = "running"

    def _find_tables(self, folder: Path | None) -> list[Table]:
        obstacles = [
            f"the job has {name}="
            for name in ("staleness", "ema", "keep_best", "patience")
            if self._fields.get(name)
        ]
        if not self._sparse_embeddings:
            obstacles.append("the job has sparse_embeddings=False")
        for run in (folder, self._parent and Path(self._parent["folder"])):
            if run and _earlier_jobs.has_run_without_tables(run):
                obstacles.append(f"the run in {run} has no embedding tables")
        tables = find_tables(
            self._model, self._optimizers, self._schedules, " and ".join(obstacles)
        )
        if self._parent is None and _earlier_jobs.newest_manifest(folder) is None:
            stored.refuse_to_lose_rows(tables)
        return tables

    def _check_plateaus(self) -> None:
        for plateau in self._plateaus:
            self._optimizers.check_scheduler(plateau)
            if self._fields["staleness"] or any(
                each.optimizer is plateau.optimizer for each in self._schedulers
            ):
                raise UsageError(
                    "ReduceLROnPlateau goes with neither staleness nor another scheduler= of the "
                    "same optimizer; remove those, and step that scheduler in the loop"
                )

    def _run(
        self,
        function: LossFunction | None = None,
        engine: EngineName = "torch",
        per_step: Callable[[int], Any] | None = None,
    ) -> Iterator[Any]:
        """Yields the batches that PyTorch is to compute: none, if it captures the function."""
        variables = Variables(self._layout, self._optimizers, self, self._hooks.state.values)
        own = variables.schedulers()
        for place, plateau in enumerate(self._plateaus):
            if plateau not in own.values():
                own[f"scheduler[{place}]"] = plateau
        settings = Settings(self._optimizers, self._schedules, self._schedulers, own)
        with ExitStack() as undo:
            loop = self._begin_loop(undo, variables, settings)
            loop.per_step = per_step
            registration = self._registration()
            samples = self._samples(loop) if function else []
            self._data.start_loaders(self._loaders)
            undo.callback(self._data.stop_loaders)
            link = _link.lane or _link.OwnLink(self._folder.path)
            undo.callback(lambda: link.close(done=self._state == "done"))
            if _link.lane is not None:
                _link.lane.taken = True
            if function is not None:
                last_step = max(self.steps - 1, 0)
                setting = Setting(
                    self._model,
                    self._layout,
                    loop.lookups,
                    loop.modes,
                    settings,
                    variables,
                    last_step,
                )
                captured = CapturedFunction(function, setting, link, samples, self._sample_size)
                if captured.choose(engine):
                    loop.captured = captured
                    captured.amend(registration)
            atexit.register(self._refuse_to_exit)
            try:
                link.send({"register": registration})
                yield from loop.obey(link)
                self._state, self._is_main = "done", loop.is_main
            except GeneratorExit:
                self._state = "left"  # By break or by an exception, which look alike from here.
                raise
            finally:
                if self._state != "left":
                    atexit.unregister(self._refuse_to_exit)
        loop.step = max(self.result["steps"] - 1, 0)
        loop.epoch = loop.step // self._steps_per_epoch
        settings.finish(loop.state, self.result["steps"] // self._schedule_every)
        self._hooks.state.restore(loop.state)
        _earlier_jobs.note_trained(self._optimizers, None if _link.lane else self._folder.path)
        if self._layout.tables:
            folder = Path(self._after_the_loop("folder"))
            stored.point_to_model(self._layout.tables, folder, self.result["digest"])
        self._folder.note_done()
        # Each lane has drawn for other slices, and what follows may set up another job.
        _random.reseed(int(self.result["digest"][:15], 16))

    @property
    def _run_folder(self) -> Path | None:
        return _link.lane.folder if _link.lane is not None else self._folder.path

    @property
    def _sample_size(self) -> int:
        batch = self._fields["batch"]
        return int(min(batch["slice"] or 32, batch["global"], self._data.size("train")))

    def _samples(self, loop: Loop) -> list[Any]:
        """The first examples as a slice, and as many from the second on."""
        size, examples = self._sample_size, self._data.size("train")
        places = [tuple((first + i) % examples for i in range(size)) for first in (0, 1)]
        return [
            loop.paired(self._data.take(Slice("train", *each)), 0) for each in enumerate(places)
        ]

    def _begin_loop(self, undo: ExitStack, variables: Variables, settings: Settings) -> Loop:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(self._threads)
        after_doubt = _link.lane is not None and _link.lane.after_doubt
        determinism = Determinism(enabled=self._deterministic, strict=not after_doubt)
        undo.enter_context(determinism)
        settings.guard(undo)
        self._loop = Loop(
            Parts(
                model=self._model,
                optimizers=self._optimizers,
                layout=self._layout,
                tensors=self._tensors,
                data=self._data,
                settings=settings,
                variables=variables,
                determinism=determinism,
                measure=self._measure,
                needed_metric=self._needed_metric or "loss",
                hooks=self._hooks,
                steps_per_epoch=self._steps_per_epoch,
                job=self._fields,
            )
        )
        undo.callback(self._loop.close)
        return self._loop

    def _registration(self) -> dict[str, Any]:
        weights = [*self._layout.parameters, *(table.weight for table in self._layout.tables)]
        devices = {
            torch.cuda.get_device_name(each)
            if each.type == "cuda"
            else torch.backends.cpu.get_cpu_capability().lower()
            for each in {parameter.device for parameter in weights}
        }
        program = {
            "groups": self._optimizers.describe(self._schedules),
            "best_metric": self._best_metric,
            **self._hooks.describe(),
            **given(may_continue=_link.lane is not None),
        }
        return {
            "plan": {
                "job": self._fields,
                "layout": self._layout.describe(),
                "train_examples": self._data.size("train"),
                "eval_examples": self._data.size("evaluate"),
                "data_fingerprint": self._data.fingerprint() + self._layout.fingerprint,
                "program": program,
                "probe": {"seeded": self._is_seeded, "data": self._data.sketch()},
                **given(parent=self._parent),
            },
            "description": f"PyTorch {torch.__version__}, {', '.join(sorted(devices))}",
            "loaders": self._loaders,
            "device": "cpu"
            if self._tensors.device is None and all(each.is_cpu for each in weights)
            else "gpu",
            "sums": self._tensors.device is not None,
            "state": True,
            "audits": True,
            "doubts": [] if self._deterministic else ["the job has deterministic=False"],
            **given(positions=self._data.by_position),
        }

    def _steps_in(self, interval: dict[str, int]) -> int:
        if "steps" in interval:
            return interval["steps"]
        if not self._data.has_epochs:
            raise UsageError("the data set has no length, and so no epochs; count in steps")
        return interval["epochs"] * self._steps_per_epoch

    def _add_hook(self, steps: int | None, hook: AnyHook) -> AnyHook:
        if self._state != "new":
            raise UsageError("a hook must be there before the loop begins; move it up")
        self._hooks.add(steps, hook)
        return hook

    def _in_hook(self, what: str) -> Call:
        if self._hooks.call is None:
            raise UsageError(
                f"{what} belongs in a hook, since the loop sees only some of the slices; put it in "
                "a function under @job.every(steps=N) or @job.after_evaluation"
            )
        return self._hooks.call

    def _after_the_loop(self, key: str) -> Any:
        self._refuse_if_left()
        if self._loop is None or self._loop.report is None:
            raise UsageError(f"a job has its {key} once its loop has ended")
        return self._loop.report[key]

    def _refuse_if_left(self) -> None:
        if self._state == "left":
            raise UsageError(LEFT_EARLY)

    def _refuse_to_exit(self) -> None:
        if _link.lane is not None:
            _link.lane.fail(LEFT_EARLY, refusal=True)
        elif not hasattr(sys, "last_value") and "ipykernel" not in sys.modules:
            print(f"tally: {LEFT_EARLY}", file=sys.stderr)
            sys.stdout.flush()
            os._exit(_link.WRONG_INPUT)
