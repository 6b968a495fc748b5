"""Obeys a worker's orders, and has the script's loop compute the slices among them."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tally import _link, _outputs, _random
from tally._capture.choice import CapturedFunction
from tally._capture.engine import Vectors
from tally._capture.slices import FIRST_METRIC, LOSS, WEIGHT
from tally._capture.trial import updates_in
from tally._changes import Changes, State
from tally._data import Data, Slice
from tally._determinism import Determinism
from tally._embeddings.lookups import Lookups, RowsGone
from tally._errors import UsageError, Warnings, some
from tally._gradients import Gradients
from tally._hooks import Figures, Hooks
from tally._modes import Modes
from tally._optimizer import Optimizers
from tally._patches import replaced
from tally._settings import Settings
from tally._tensors import Tensors
from tally._unsaved import UnsavedBuffers
from tally._variables import Variables
from tally._vectors.device import DeviceVectors
from tally._vectors.layout import Layout, SharedVectors, bits

Measure = Callable[[Any], Mapping[str, Any] | Tensor | float]

WORDS_BEFORE_JSON = {"finish": 3, "hooks": 4}
NO_MEAN = re.compile(
    r"(?<![a-z])(f_?(1|2|beta|score)|au_?(c|roc|prc?)|roc|precision|recall|specificity|sensitivity"
    r"|rmsl?e|psnr|r2|ppl|perplexity|bleu|m?iou|dice|m?ap|mcc|kappa|pearsonr?|spearmanr?"
    r"|corr(elation)?|median|std|max|min|balanced)(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class Parts:
    """What a loop works with."""

    model: nn.Module
    optimizers: Optimizers
    layout: Layout
    tensors: Tensors
    data: Data
    settings: Settings
    variables: Variables
    determinism: Determinism
    measure: Measure | None
    needed_metric: str
    hooks: Hooks
    steps_per_epoch: int
    job: dict[str, Any]  # As it is registered.


@dataclass
class Order:
    """To compute a training slice."""

    weights: int
    stamp: int
    step: int
    epoch: int
    wanted: Slice
    target: int | None  # Where the result belongs, unless the slice only runs as a check.


@dataclass
class Outcome:
    """Of one run of the loop's body."""

    answer: dict[str, Any]
    changes: Changes = field(default_factory=Changes)
    found: dict[int, Tensor] = field(default_factory=dict)  # Gradients and buffers, by entry.
    written: list[int] = field(default_factory=list)  # Entries that the engine has stored itself.
    unsaved: dict[str, Tensor] = field(default_factory=dict)


class Loop:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._tensors, self._settings = parts, parts.tensors, parts.settings
        self._determinism, self._hooks = parts.determinism, parts.hooks
        self._warn = Warnings()
        self.modes = self._modes = Modes(parts.model, self._warn)
        self._gradients = Gradients(parts.layout, parts.optimizers)
        self.lookups = Lookups(parts.layout.tables, parts.optimizers, self._warn)
        self._unsaved = UnsavedBuffers(parts.layout.unsaved_buffers)
        batch = parts.job["batch"]
        self._threads = batch["threads_per_slice"]
        self._is_one_slice = batch["global"] <= (batch["slice"] or 32)

        self.step = self.epoch = 0
        self.state: State = {}
        self.is_main = self.is_evaluating = False
        self.report: dict[str, Any] | None = None  # The result and the history, at the end.
        self.captured: CapturedFunction | None = None  # If set, it computes the training slices.
        self.per_step: Callable[[int], Any] | None = None  # If set, a batch comes paired with this.
        self._is_past_own_weights = False
        self._told_state = ""
        self._examples = 0  # Of the batch that awaits its backward.
        self._outcome: Outcome | None = None
        self._logged: dict[str, float] = {}  # By that batch.
        self._vectors: SharedVectors  # Once they are placed.
        self._latest: Order  # Once the engine has had one.
        self._ema: dict[str, Any] = {}
        self._guards = ExitStack()
        self._gradients.watch(self._guards)
        self.lookups.watch(self._guards)
        self._tables_at: int | None = None  # For the next `place` or `finish`.
        self._tried: set[str] = set()  # What has changed before.
        self._metrics: set[str] = set()

    def close(self) -> None:
        self._modes.unwatch()
        self._guards.close()
        self._gradients.clear()
        self._tensors.detach()
        self._modes.restore()

    def obey(self, link: _link.Link) -> Iterator[Any]:
        self.lookups.connect(link)
        while self.report is None:
            order, rest = link.receive()
            words = rest.split(maxsplit=WORDS_BEFORE_JSON.get(order, -1))
            done: dict[str, Any] | None = None
            match order:
                case "state":
                    self._take_state(rest)
                case "train" | "keep":
                    done = yield from self._train(words, keep=order == "keep")
                case "evaluate":
                    done = self._evaluate(words)
                case "outputs":
                    self._hooks.outputs.add(*words)
                case "ema":
                    self._take_ema(int(words[0]))
                case "tables":
                    self._tables_at = int(words[0])
                case "load":
                    self._parts.data.expect(Slice.parse(words[0], words[1:]))
                case "add":
                    self._sums.add(*map(int, words), rounded=self._parts.job["wire"] == "bf16")
                case "drop":
                    self._sums.drop(int(words[0]))
                case _:
                    done = self._obey_other(order, words, link)
            if done is not None:
                self._tensors.vectors.synchronize()  # The answer hands the vectors back.
                link.send({"done": done | {"doubts": self._determinism.doubts}})

    def _take_state(self, text: str) -> None:
        if text != self._told_state:
            self._told_state = text
            self.state = {name: float(value) for name, value in json.loads(text).items()}

    def _obey_other(self, order: str, words: list[str], link: _link.Link) -> dict[str, Any]:
        if self._tables_at is not None:
            self.lookups.exchange_tables(self._tables_at, is_final=order == "finish")
            self._tables_at = None
        match order:
            case "place":
                at, size, *offsets = map(int, words)
                self._tensors.place(partial(link.map, size=size), offsets, at)
                entries = self._parts.layout.entries
                self._vectors = SharedVectors(entries, offsets, partial(link.map, size=size))
            case "hooks":
                with self._hooks_watched(int(words[0]), int(words[2])):
                    return {"decision": self._run_hooks(words)}
            case "write":
                self._sums.write(*map(int, words))
            case "audit" if words == ["again"]:
                found = self._parts.variables.compare(self._warn)
                if self.captured and found["variables"]:
                    self.captured.check_unchanged(found["variables"], self._prepare_to_trace)
                return found
            case "audit":
                self._parts.variables.remember()
                self._parts.data.keep_latest()
            case "finish":
                self._begin_slice(int(words[0]), int(words[1]))
                self.is_main, self.report = (
                    words[2] == "1",
                    json.loads(words[3]) | {"ema": self._ema},
                )
        return {}

    def _take_ema(self, at: int) -> None:
        entries = self._parts.layout.entries
        averages = {
            id(entry.tensor): view.to(entry.tensor.device, copy=True)
            for entry, view in zip(entries, self._vectors.views(at), strict=True)
        }
        for buffer in self._parts.layout.buffers:
            buffer.reinstate()
        for name, own in self._parts.model.state_dict(keep_vars=True).items():
            self._ema[name] = averages.get(
                id(own), own.detach() if isinstance(own, Tensor) else own
            )

    def _begin_step(self, step: int) -> None:
        self._settings.begin_slice(step, self.state)
        self._hooks.state.restore(self.state)

    def _state_left(self) -> State:
        return self._settings.state() | self._hooks.state.changed()

    def _hooks_watched(self, weights: int, step: int) -> AbstractContextManager[None]:
        if self.captured is None:
            return nullcontext()
        self._take_constants(self.captured, weights, step)
        return self.captured.watching_hooks(step)

    def _run_hooks(self, words: list[str]) -> dict[str, Any]:
        weights, stamp, self.step, seed = map(int, words[:4])
        self.epoch = self.step // self._parts.steps_per_epoch
        self._begin_slice(weights, stamp)
        self._begin_step(self.step)
        before = self._state_left()
        _random.reseed(seed)
        decision: dict[str, Any] = {}

        def run() -> None:
            # The worker drops the answer, and no hook has gone on with the wrong rows.
            with replaced(self.lookups, "in_hooks", True), suppress(RowsGone):
                decision.update(self._hooks.run(self.step, json.loads(words[4])))

        if self._modes.has_own_switches:
            with self._tensors.switched(run, self._modes.restore):
                pass
        else:
            run()
            self._modes.restore()
        self._check_untouched()
        self._warn_of_changed_buffers("a hook")
        state = self._state_left()
        if state != before:
            self._check_can_keep(next(iter((state | before).keys())))
        # What is carried of buffers that are not persistent stays as it is.
        state = {name: value for name, value in self.state.items() if name not in before} | state
        return decision | {"state": {name: _link.number(value) for name, value in state.items()}}

    @property
    def _sums(self) -> DeviceVectors:
        assert isinstance(self._tensors.vectors, DeviceVectors)
        return self._tensors.vectors

    def _begin_slice(self, weights: int, stamp: int, *, may_be_own: bool = False) -> None:
        self._tensors.begin_slice(weights, stamp, may_be_own=may_be_own)
        self._unsaved.begin_slice(self.state)
        self._gradients.clear()
        self.lookups.begin_order(stamp)
        self._determinism.begin_slice()
        torch.clear_autocast_cache()  # It holds casts of the weights before.
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)

    def _check_untouched(self) -> None:
        self._tensors.check_untouched()
        self.lookups.check_untouched()

    def _take(self, wanted: Slice) -> Any:
        batch = self._parts.data.take(wanted)
        _random.reseed(wanted.seed)
        return batch

    def _train(self, words: list[str], *, keep: bool) -> Generator[Any, None, dict[str, Any]]:
        weights, stamp, target, step, epoch = map(int, words[:5])
        order = Order(weights, stamp, step, epoch, Slice.parse("train", words[5:]), target)
        outcome = yield from self._run_body(order)
        if keep:
            self._sums.keep(outcome.found, target, len(order.wanted.examples))
        else:
            self._tensors.vectors.store(outcome.found, target)
        done = outcome.answer | {"absent": self._tensors.absent({*outcome.found, *outcome.written})}
        outcome.found.clear()
        gradients = self.lookups.gradients  # The checks below run other slices.
        if outcome.unsaved:
            yield from self._carry_unsaved(order, outcome)
        if outcome.changes:
            yield from self._check_changes(order, outcome.changes)
            done |= outcome.changes.message()
        return done | self.lookups.answer(gradients)

    def _run_body(
        self, order: Order, unsaved: Mapping[str, Tensor] | None = None
    ) -> Generator[Any, None, Outcome]:
        if self.captured is not None:
            return self._run_captured(self.captured, order)
        self._begin_slice(order.weights, order.stamp, may_be_own=order.step == 0)
        for name, values in (unsaved or {}).items():
            self._unsaved.set(name, values)
        self.step, self.epoch = order.step, order.epoch
        self._begin_step(order.step)
        self._logged = {}
        batch = self._take(order.wanted)
        self._examples = len(order.wanted.examples)
        self._modes.watch(self._examples)
        with replaced(self.lookups, "is_training", True):
            yield self.paired(batch, order.step)
        self._modes.unwatch()
        outcome, self._outcome, self._examples = self._outcome, None, 0
        if outcome is None:
            raise UsageError(
                "a batch has had no job.backward(loss), which takes the place of loss.backward(); "
                "to leave a batch out, give it weight=0"
            )
        self._modes.end_slice(order.step)
        self._check_untouched()
        if self._determinism.must_repeat:
            return (yield from self._run_body(order, unsaved))
        outcome.found = self._gradients.take() | self._tensors.changed_buffers(outcome.changes)
        outcome.changes.state = self._state_left()
        outcome.answer["metrics"] |= self._means(self._logged)
        if changed := self._unsaved.changed():
            outcome.unsaved = changed
            outcome.changes.state |= self._unsaved.state(changed)
        return outcome

    def _run_captured(self, captured: CapturedFunction, order: Order) -> Outcome:
        """The model gets the slice's weights only if the function has to run."""
        self._latest = order
        self.step, self.epoch = order.step, order.epoch
        self._begin_step(order.step)
        self._take_constants(captured, order.weights, order.step)
        vectors = (
            None if order.target is None else Vectors(order.weights, order.stamp, order.target)
        )
        summary, outputs = captured.compute(
            self.paired(self._parts.data.take(order.wanted), order.step),
            len(order.wanted.examples),
            vectors,
            order.wanted.seed,
            self._prepare_to_trace,
        )
        increments = dict(zip(summary.counters, summary.increments, strict=True))
        changes = Changes(self._settings.by_hand(), self._state_left(), increments)
        if outputs is None:
            return Outcome({}, changes)
        numbers = outputs[: FIRST_METRIC + len(summary.metrics)].tolist()
        metrics = dict(zip(summary.metrics, numbers[FIRST_METRIC:], strict=True))
        updates = updates_in(self._parts.layout, summary, outputs) if summary.updated else {}
        answer = self._answer(numbers[LOSS], numbers[WEIGHT], metrics)
        return Outcome(answer, changes, updates, summary.present)

    def _take_constants(self, captured: CapturedFunction, weights: int, step: int) -> None:
        if step == 0 or not self._is_past_own_weights:
            captured.take_constants(partial(self._vectors.views, weights))
        self._is_past_own_weights = step > 0

    def _prepare_to_trace(self) -> None:
        order = self._latest
        self._begin_slice(order.weights, order.stamp, may_be_own=order.step == 0)

    def paired(self, batch: Any, step: int) -> Any:
        return batch if self.per_step is None else (batch, self.per_step(step))

    def log(self, figures: dict[str, float]) -> bool:
        """False unless the loop's body is running."""
        self._logged |= figures
        return self._examples > 0

    def backward(self, loss: Tensor, weight: float | Tensor | None, metrics: Figures) -> None:
        if self._outcome is not None:
            raise UsageError("job.backward is called twice for one batch; add the losses instead")
        if not self._examples:
            raise UsageError("job.backward belongs inside `for batch in job:`")
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise UsageError("job.backward takes a tensor of one value: the mean loss")
        count = float(self._examples if weight is None else weight)
        self._modes.at_backward(self.step)
        self.lookups.check_before_backward()
        with self._determinism.watch():
            self._gradients.backward(loss, count)
        self.lookups.find_gradients()
        if self._determinism.must_repeat:
            self._gradients.zero()
        changes = Changes(settings=self._settings.by_hand())
        self._outcome = Outcome(self._answer(loss, count, metrics), changes)

    def _carry_unsaved(self, order: Order, outcome: Outcome) -> Iterator[Any]:
        """Runs the slice again from what it has left in such a buffer, to see if it reads that."""
        for name, values in outcome.unsaved.items():
            if self._unsaved.is_carried(name):
                continue
            again = yield from self._run_body(order, {name: values})
            left = again.unsaved.get(name)
            is_same = left is not None and torch.equal(bits(left), bits(values))
            self._unsaved.decide(name, is_read=not is_same or again.answer != outcome.answer)
        outcome.changes.state |= self._unsaved.state(outcome.unsaved)

    def _check_changes(self, order: Order, changes: Changes) -> Iterator[Any]:
        if changes.state or changes.settings:
            self._check_can_keep(next(iter(changes.settings | changes.state)))
        examples, layout = order.wanted.examples, self._parts.layout
        found = changes.by_name(layout, ones=len(examples) == 1)
        if found.keys() <= self._tried:
            return
        self._tried.update(found)
        # The first time that something changes, the slice runs again, and must do the same. It gets
        # another size: equal slices would agree on a count of examples, which PyTorch adds up.
        if not self._is_one_slice:
            others = examples[: len(examples) // 2] if len(examples) >= 4 else examples * 2
            order.wanted = order.wanted._replace(examples=others)
        order.target = None
        again = (yield from self._run_body(order)).changes.by_name(layout, ones=True)
        for name, value in found.items():
            if again.get(name) != value:
                raise UsageError(
                    f"{name} follows the batch, its size or a count of batches, but a batch here "
                    "is only one of a step's slices, and may come twice; compute it from job.step, "
                    "or if it must follow the batch, set slice_size to global_batch"
                )

    def _check_can_keep(self, name: str) -> None:
        if self._parts.job["staleness"]:
            raise UsageError(
                f"the loop changes {name}, but with staleness a step begins before the last has "
                "ended; give the job a scheduler=, or staleness=0"
            )
        if not self._told_state:
            raise UsageError(
                f"the loop changes {name}, and this tally would ignore that; install it and this "
                "package from one release"
            )

    def _evaluate(self, words: list[str]) -> dict[str, Any]:
        assert self._parts.measure is not None
        wanted = Slice.parse("evaluate", words[2:])
        self._begin_slice(int(words[0]), int(words[1]))
        batch = self._take(wanted)
        self._settings.begin_slice(self.step, self.state)
        before = self._settings.state()
        with ExitStack() as switch:
            if self._modes.has_own_switches:
                model = self._parts.model
                switch.enter_context(self._tensors.switched(model.eval, self._modes.restore))
            else:
                self._parts.model.eval()
                switch.callback(self._modes.restore)
            self.is_evaluating = True
            switch.callback(setattr, self, "is_evaluating", False)
            with self._determinism.watch(), torch.no_grad():
                found = self._parts.measure(batch)
        if self._determinism.must_repeat:
            return self._evaluate(words)
        self._check_evaluation(before)
        more = {}
        if self._hooks.scores:
            figures, more["outputs"] = _outputs.split(found, len(wanted.examples))
        else:
            figures = dict(found) if isinstance(found, Mapping) else {"loss": found}
            for name in ("loss", self._parts.needed_metric):
                if figures.get(name) is None:
                    raise UsageError(f"the evaluate= function returns no '{name}'; add it")
        weight = float(figures.pop("weight", len(wanted.examples)))
        return self._answer(figures.pop("loss"), weight, figures) | more

    def _check_evaluation(self, before: State) -> None:
        self._check_untouched()
        if self._settings.state() != before:
            raise UsageError(
                "the evaluate= function changes the optimizer or its scheduler, but it sees only "
                "one slice, in one lane; do that in a hook, under @job.after_evaluation"
            )
        self._warn_of_changed_buffers("the evaluate= function")

    def _warn_of_changed_buffers(self, culprit: str) -> None:
        entries = self._parts.layout.entries
        if names := [entries[index].name for index in self._tensors.vectors.changed_buffers()]:
            self._warn(
                f"{culprit} changes {some(names)}, and that is undone afterwards; only training "
                "moves a buffer"
            )

    def _answer(self, loss: float | Tensor, weight: float, metrics: Figures) -> dict[str, Any]:
        return {"loss": scalar(loss), "weight": scalar(weight), "metrics": self._means(metrics)}

    def _means(self, metrics: Figures) -> dict[str, float | str]:
        for name in metrics.keys() - self._metrics:
            self._metrics.add(name)
            if NO_MEAN.search(name):
                self._warn(
                    f"the metric '{name}' is averaged over slices, so unless it is a mean over "
                    "examples it differs from that of the whole set; compute it in a score= "
                    "function"
                )
        return {name: scalar(value) for name, value in metrics.items()}


def scalar(value: float | Tensor) -> float | str:
    return _link.number(float(value.item() if isinstance(value, Tensor) else value))
