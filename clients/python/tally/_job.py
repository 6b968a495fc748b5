"""The job: its settings, and its life from registration to the final weights."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from tally import _link, _optimizer, _random
from tally._data import Collate, Data
from tally._determinism import Determinism
from tally._errors import UsageError
from tally._loop import Figures, Loop, Measure, Parts
from tally._settings import Settings
from tally._tensors import Tensors
from tally._variables import Variables
from tally._vectors.layout import Layout

LEFT_EARLY = (
    "the loop was left before the job's end, but it sees only some of the slices; "
    "in place of break, give the job steps= or patience="
)


class Job:
    """Yields batches to compute: any slice, in any order, perhaps twice.

    The servers hold the weights and run the optimizer. When the loop ends, the model has the final
    weights. docs/pytorch.md says what the loop may do.

    Args:
        train_set: A map-style data set.
        global_batch: Examples per optimizer step, over the whole cluster.
        slice_size: The most examples in one batch of the loop. Default 32.
        epochs: The job's length; or else `steps`.
        num_workers: Processes that load ahead, for each lane.
        scheduler: Takes a step after each of the optimizer's, or with `schedule_by="epoch"` after
            each epoch.
        evaluate: A data set, and a function of one of its batches, run after each epoch. That
            returns the mean loss, or means by name, with "loss" among them. "weight" says over how
            many they are, if not the examples.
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
        optimizer: torch.optim.Optimizer,
        train_set: Any,
        *,
        global_batch: int,
        slice_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = True,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        scheduler: LRScheduler | None = None,
        schedule_by: Literal["step", "epoch"] = "step",
        clip_grad_norm: float | None = None,
        evaluate: tuple[Any, Measure] | None = None,
        keep_best: str | None = None,
        patience: int | None = None,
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
        if evaluate is None and (keep_best or patience):
            raise UsageError("keep_best and patience need evaluation; add evaluate=")
        check_counts(
            1,
            global_batch=global_batch,
            slice_size=slice_size,
            epochs=epochs,
            patience=patience,
            threads_per_slice=threads_per_slice,
        )
        check_counts(0, steps=steps, num_workers=num_workers, staleness=staleness)
        check_choice("wire", wire, "fp32", "bf16")
        check_choice("schedule_by", schedule_by, "step", "epoch")
        check_choice("on_nonfinite", on_nonfinite, "stop", "skip")
        check_choice("reproducible", reproducible, "warn", "require")

        self._model, self._optimizer, self._scheduler = model, optimizer, scheduler
        self._data = Data(train_set, evaluate[0] if evaluate else None, collate_fn)
        self._measure = evaluate[1] if evaluate else None
        self._loaders, self._threads = num_workers, threads_per_slice
        self._deterministic = deterministic
        self._out = Path(out) if out is not None else default_folder()

        steps_per_epoch = -(-self._data.size("train") // global_batch)
        self.steps: int = steps if steps is not None else (epochs or 0) * steps_per_epoch
        self._steps_per_epoch = steps_per_epoch
        self._schedule_every = steps_per_epoch if schedule_by == "epoch" else 1
        self._is_seeded = _random.is_seeded()

        _optimizer.kind_of(optimizer)
        direction, self._best_metric = parse_keep_best(keep_best)
        self._fields: dict[str, Any] = {
            "program": "pytorch",
            "seed": _random.job_seed,
            "data": {"shuffle": bool(shuffle)},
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
        }

        self._state: Literal["new", "running", "left", "done"] = "new"
        self._is_main = _link.lane is None or _link.lane.is_main
        self._loop: Loop | None = None
        self._layout: Layout
        self._tensors: Tensors
        self._schedules: list[_optimizer.GroupSchedule]

    @property
    def step(self) -> int:
        """That of the batch in hand, from 0."""
        return self._loop.step if self._loop else 0

    @property
    def epoch(self) -> int:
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

    def __iter__(self) -> Iterator[Any]:
        if self._state != "new" or (_link.lane is not None and _link.lane.taken):
            raise UsageError(
                "a program has one loop over one job, which runs through all its epochs; "
                "remove the loop around it"
            )
        # Whatever has happened to the model and the optimizer since the job was made counts.
        optimizer = self._optimizer
        kind = _optimizer.kind_of(optimizer)
        self._schedules = _optimizer.tabulate(
            optimizer, self._scheduler, self.steps, self._schedule_every
        )
        self._fields["optimizer"] |= _optimizer.summarize(kind, self._schedules)
        self._layout = Layout(self._model, optimizer, is_stale=self._fields["staleness"] > 0)
        self._tensors = Tensors(self._model, self._layout)
        self._state = "running"
        return self._run()

    def _run(self) -> Iterator[Any]:
        variables = Variables(self._layout, self._optimizer, self)
        settings = Settings(
            self._optimizer, self._schedules, self._scheduler, variables.schedulers()
        )
        with ExitStack() as undo:
            loop = self._begin_loop(undo, variables, settings)
            registration = self._registration()
            self._data.start_loaders(self._loaders)
            undo.callback(self._data.stop_loaders)
            link = _link.lane or _link.OwnLink(self._out)
            undo.callback(lambda: link.close(done=self._state == "done"))
            if _link.lane is not None:
                _link.lane.taken = True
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
                optimizer=self._optimizer,
                layout=self._layout,
                tensors=self._tensors,
                data=self._data,
                settings=settings,
                variables=variables,
                determinism=determinism,
                measure=self._measure,
                needed_metric=self._best_metric or self._fields["keep_best"] or "loss",
                job=self._fields,
            )
        )
        undo.callback(self._loop.close)
        return self._loop

    def _registration(self) -> dict[str, Any]:
        devices = {
            torch.cuda.get_device_name(each)
            if each.type == "cuda"
            else torch.backends.cpu.get_cpu_capability().lower()
            for each in {parameter.device for parameter in self._layout.parameters}
        }
        groups = [
            {**schedule, "nesterov": group.get("nesterov", False)}
            for schedule, group in zip(self._schedules, self._optimizer.param_groups, strict=True)
        ]
        return {
            "plan": {
                "job": self._fields,
                "layout": {"tensors": [entry.description for entry in self._layout.entries]},
                "train_examples": self._data.size("train"),
                "eval_examples": self._data.size("evaluate"),
                "data_fingerprint": self._data.fingerprint(),
                "program": {"groups": groups, "best_metric": self._best_metric},
                "probe": {"seeded": self._is_seeded, "data": self._data.sketch()},
            },
            "description": f"PyTorch {torch.__version__}, {', '.join(sorted(devices))}",
            "loaders": self._loaders,
            "device": "cpu" if self._tensors.device is None else "gpu",
            "sums": self._tensors.device is not None,
            "state": True,
            "audits": True,
            "doubts": [] if self._deterministic else ["the job has deterministic=False"],
        }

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


def parse_keep_best(text: str | None) -> tuple[str | None, str]:
    """Returns the job's field, and the metric that it stands for if that is another."""
    if text in {None, "loss", "accuracy"}:
        return text, ""
    side, _, name = str(text).partition(":")
    if side not in {"min", "max"} or name in {"", "loss", "accuracy", "weight"}:
        raise UsageError(
            f"keep_best={text!r}: write 'loss' or 'accuracy', or for another metric say which "
            "way is better, as in 'max:f1'"
        )
    return "loss" if side == "min" else "accuracy", name


def check_counts(least: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < least):
            raise UsageError(f"{name} must be a whole number of at least {least}, not {count!r}")


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def default_folder() -> Path:
    script = getattr(sys.modules["__main__"], "__file__", "notebook")
    return Path("runs", "notebook" if "ipykernel" in sys.modules else Path(script).stem)
