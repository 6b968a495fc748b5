"""The script's functions that run between two steps, once, in one lane."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from tally._changes import State
from tally._errors import UsageError
from tally._link import number
from tally._outputs import Outputs

Hook = Callable[[], object]
Figures = Mapping[str, float | Tensor]
Score = Callable[[dict[str, Any]], Figures]
STATE_PREFIX = "job.state."


class ScriptState:
    """`job.state`: numbers that every slice and hook finds as the step or hook before left them."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._first: dict[str, Any] = {}

    def begin_job(self) -> None:
        self._first = dict(self.values)
        self.changed()

    def restore(self, state: State) -> None:
        self.values.clear()
        self.values |= self._first
        for name, value in state.items():
            if (key := name.removeprefix(STATE_PREFIX)) != name:
                kind: Any = type(self._first.get(key))
                is_whole = kind in (bool, int) and value.is_integer()
                self.values[key] = kind(value) if is_whole else value

    def changed(self) -> State:
        for key in self._first.keys() - self.values.keys():
            raise UsageError(f"job.state[{key!r}] is deleted; give it another value instead")
        values = as_numbers(self.values, "job.state")
        for key in filter(lambda key: math.isnan(values[key]), values):
            raise UsageError(f"job.state[{key!r}] is NaN, which equals nothing; use another value")
        return {
            STATE_PREFIX + key: value
            for key, value in values.items()
            if value != self._first.get(key)
        }


@dataclass
class Call:
    """What the hooks of one version have been told, and what they have asked for so far."""

    line: dict[str, Any]
    evaluation: dict[str, float] | None = None
    logged: dict[str, float] = field(default_factory=dict)
    stop: bool = False


@dataclass
class Plateau:
    scheduler: ReduceLROnPlateau
    metric: str


class Hooks:
    def __init__(
        self, score: Score | None, plateaus: list[Plateau], eval_every: int, needed: str | None
    ) -> None:
        """An evaluation must come to have the metric `needed`."""
        self._score, self._plateaus, self._eval_every = score, plateaus, eval_every
        self._needed = [each.metric for each in plateaus] + ([needed] if needed else [])
        self._hooks: list[tuple[int | None, Hook]] = []  # Without steps, it follows evaluations.
        self.state = ScriptState()
        self.outputs = Outputs()
        self.call: Call | None = None  # While they run.

    @property
    def scores(self) -> bool:
        return self._score is not None

    def add(self, steps: int | None, hook: Hook) -> None:
        self._hooks.append((steps, hook))

    def describe(self) -> dict[str, Any]:
        """Their fields of Program, in proto/plan.proto."""
        fields: dict[str, Any] = {}
        if every := {steps for steps, _ in self._hooks if steps is not None}:
            fields["hook_every"] = sorted(every)
        if self.scores or self._plateaus or any(steps is None for steps, _ in self._hooks):
            fields["hooks_follow_evaluations"] = True
        return fields

    def run(self, step: int, line: dict[str, Any]) -> dict[str, Any]:
        """Returns a Decision of proto/checkpoint.proto, but for its state."""
        call = self.call = Call(line)
        try:
            scores = self._judge(step, call) if "eval" in line else {}
            for steps, hook in self._hooks:
                if ("eval" in line) if steps is None else (step > 0 and step % steps == 0):
                    hook()
        finally:
            self.call = None
        figures = {"logged": call.logged, **scores}
        return {"stop": call.stop} | {
            key: {name: number(value) for name, value in values.items()}
            for key, values in figures.items()
        }

    def _judge(self, step: int, call: Call) -> dict[str, dict[str, float]]:
        scores = {"scores": self._score_of("model"), "ema_scores": self._score_of("ema")}
        evaluation = call.evaluation = means_in(call.line["eval"]) | scores["scores"]
        averaged = means_in(call.line["eval"].get("ema", {})) | scores["ema_scores"]
        evaluation |= {f"ema/{name}": value for name, value in averaged.items()}
        for name in self._needed:
            if name not in evaluation:
                raise UsageError(
                    f"the evaluation has no '{name}', only {sorted(evaluation)}; return it from "
                    "the evaluate= or score= function, or name another in keep_best= or plateau_on="
                )
        # The last version is evaluated out of turn. A longer run would not have counted it.
        if step % self._eval_every == 0:
            for plateau in self._plateaus:
                plateau.scheduler.step(evaluation[plateau.metric])
        return scores

    def _score_of(self, weights: str) -> dict[str, float]:
        if self._score is None or (outputs := self.outputs.take(weights)) is None:
            return {}
        scores = self._score(outputs)
        if not isinstance(scores, Mapping):
            raise UsageError("the score= function must return figures by name, as in {'f1': f1}")
        return as_numbers(scores, "the result of score=")


def means_in(result: dict[str, Any]) -> dict[str, float]:
    """Of an EvaluationResult."""
    means = {name: result.get(name) for name in ("loss", "accuracy")} | result.get("metrics", {})
    return {name: value for name, value in means.items() if value is not None}


def as_numbers(values: Mapping[str, Any], where: str) -> dict[str, float]:
    for name, value in values.items():
        is_number = isinstance(value, numbers.Real) or (
            getattr(value, "shape", None) is not None and all(size == 1 for size in value.shape)
        )
        if not isinstance(name, str) or not is_number:
            raise UsageError(
                f"{where} takes single numbers under names, but {name!r} is a "
                f"{type(value).__name__}; give each number a name of its own"
            )
    return {
        name: float(value.item() if hasattr(value, "item") else value)
        for name, value in values.items()
    }
