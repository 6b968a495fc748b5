"""Decides whether tally's engine computes a job's slices, and then has it compute them."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from typing import Any, Literal

from torch import Tensor, nn

from tally import _random
from tally._capture import trial
from tally._capture.batches import Parts, copy_of
from tally._capture.engine import Engine, Vectors, digest_of
from tally._capture.errors import Unsupported
from tally._capture.python_state import PythonState
from tally._capture.slices import FAILED_CHECKS, Captured, LossTracer, Summary
from tally._embeddings.lookups import Lookups
from tally._errors import Error, UsageError, some
from tally._figures import LossFunction, figures_of
from tally._link import Link, RequestError
from tally._modes import Modes
from tally._settings import Settings
from tally._variables import Variables
from tally._vectors.layout import Layout

EngineName = Literal["auto", "tally", "torch"]

FIRST_LOOKS = 20
STEPS_BETWEEN_LOOKS = 100

_jobs = count()


@dataclass
class Choice:
    """A worker's first lane makes it for the others."""

    obstacle: str = ""  # Why the function cannot be captured.
    description: str = ""
    is_on_gpu: bool = False
    fills_caches: bool = False  # A first call does other things than the next.


@dataclass
class Setting:
    """Of the function: all in a lane that it might read or change."""

    model: nn.Module
    layout: Layout
    lookups: Lookups
    modes: Modes
    settings: Settings
    variables: Variables
    last_step: int


class CapturedFunction:
    """Args:
    samples: Two batches, which stand for all.
    examples: In each of those.
    """

    def __init__(
        self,
        function: LossFunction,
        setting: Setting,
        link: Link,
        samples: list[Any],
        examples: int,
    ) -> None:
        self._setting, self._layout = setting, setting.layout
        self._samples, self._examples = samples, examples
        self._tracer = LossTracer(
            function, setting.model, setting.layout, setting.lookups, self._around
        )
        self._engine = Engine(link, setting.layout, setting.lookups)
        self._job = next(_jobs)
        self._constants = digest_of(*(each.tensor for each in self._tracer.model.constants))
        self._modes_left: dict[nn.Module, bool] = {}  # By the latest call.
        self._state = PythonState(setting.variables.hidden, model=setting.model, function=function)
        self._harmless: set[str] = set()  # Variables that hooks have changed to no effect.
        self._looks = self._step_of_look = 0
        self.choice = Choice()

    def choose(self, engine: EngineName) -> bool:
        """Whether it is tally's."""
        self._engine.share_left_out()
        key = f"the choice of job {self._job}"
        if (note := self._engine.recall(key)) is not None:
            self.choice = Choice(**note)
            return not self.choice.obstacle
        self._setting.settings.begin_slice(0, {})
        try:
            self._try()
        except Exception as error:
            self.choice.obstacle = describe(error)
            if engine == "tally":
                with suppress(Error):  # Its own errors come first.
                    self.run_in_pytorch(self._samples[0], self._examples)
                raise UsageError(
                    f"the function cannot be captured, since {self.choice.obstacle}; change that, "
                    'or give job.run engine="auto"'
                ) from error
        self._engine.leave_note(key, asdict(self.choice))
        obstacle, description = self.choice.obstacle, self.choice.description
        said = f"note: the model is captured, and tally's engine computes it ({description})"
        if obstacle:
            said = f"warning: PyTorch computes this job, and not tally's engine, since {obstacle}"
        print(said, file=sys.stderr, flush=True)
        return not self.choice.obstacle

    def amend(self, registration: dict[str, Any]) -> None:
        registration["plan"]["program"]["captured"] = True
        registration["description"] = f"tally's engine, {self.choice.description}"
        registration |= {"device": "gpu" if self.choice.is_on_gpu else "cpu", "sums": False}

    def _try(self) -> None:
        batch, examples, tracer = self._samples[0], self._examples, self._tracer
        parts = Parts.of(batch)
        tracer.model.check_hooks()
        for name in self._setting.variables.arrays_of_the_model():
            raise Unsupported(f"NumPy can read the model through '{name}'")
        with self._state.iterators_kept():
            captured = self._capture_steadily()
        key = self._key(parts, examples)
        summary = self._engine.define(key, captured)
        if calm := summary.draws:
            key = f"calm {key}"
            summary = self._engine.define(key, tracer.capture(batch, examples, is_calm=True))
        outputs, vector = self._engine.compute_on_own(key, summary, parts)
        got = trial.in_engine(self._layout, summary, outputs, vector)
        got |= trial.of_rows(self._layout, tracer.lookups.gradients)
        in_pytorch = partial(trial.in_pytorch, tracer, self._layout, batch, examples, calm=calm)
        trial.compare(got, in_pytorch, self._layout, is_bf16=summary.is_bf16)
        self.choice.description = self._engine.description
        self.choice.is_on_gpu = self._engine.is_on_gpu

    def _capture_steadily(self) -> Captured:
        """It must give the same graph for other data, at another step, and leave all as it is."""
        (batch, other), examples = self._samples, self._examples
        parts, others = Parts.of(batch), Parts.of(other)
        for name, value in parts.plain.items():
            if others.plain.get(name, value) != value:
                raise Unsupported(f"{name} is a Python value that changes between batches")
        other = other if others.outline == parts.outline else batch

        captured = self._tracer.capture(batch, examples)
        for is_retry in (False, True):
            with self._state.kept(), self._setting.settings.pretending(self._setting.last_step):
                for module, training in self._modes_left.items():  # As PyTorch would have them.
                    module.training = training
                again = self._tracer.capture(other, examples)
            if again.summary.digest == captured.summary.digest:
                self.choice.fills_caches = is_retry
                return captured
            captured = self._tracer.capture(batch, examples)
        raise Unsupported("it takes a value from Python that changes between calls, or steps")

    @contextmanager
    def _around(self, examples: int) -> Iterator[None]:
        modes, settings = self._setting.modes, self._setting.settings
        before = settings.state()
        _random.reseed(0)
        modes.watch(examples)
        try:
            yield
            modes.at_backward(0)
        finally:
            modes.unwatch()
            self._modes_left = {each: each.training for each in self._setting.model.modules()}
            modes.restore()
        if settings.state() != before:
            raise Unsupported("it changes the optimizer or its scheduler")

    def run_in_pytorch(self, batch: Any, examples: int) -> None:
        with self._tracer.model.buffers_kept(), self._around(examples):
            figures_of(self._tracer.function, copy_of(batch))

    def _key(self, parts: Parts, examples: int) -> str:
        return digest_of(self._job, self._constants, examples, parts.outline)

    def take_constants(self, tensors: Callable[[], list[Tensor]]) -> None:
        """Graphs hold the values of some buffers. `tensors` are those of a version, by entry."""
        held = set(map(id, self._tracer.model.constants))
        if held:
            entries = self._layout.entries + self._layout.left_out.entries
            values = tensors() + [each.tensor for each in self._layout.left_out.entries]
            pairs = zip(entries, values, strict=True)
            self._constants = digest_of(*(each for entry, each in pairs if id(entry) in held))

    def _capture(self, batch: Any, examples: int, prepare: Callable[[], None]) -> Captured:
        prepare()
        try:
            if self.choice.fills_caches:
                self._tracer.capture(batch, examples)
            return self._tracer.capture(batch, examples)
        except Unsupported as error:
            raise UsageError(
                f"the job runs on tally's engine, but the function cannot be captured for a later "
                f'batch, since {error}; change that, or give job.run engine="torch"'
            ) from None

    def compute(
        self,
        batch: Any,
        examples: int,
        vectors: Vectors | None,
        seed: int,
        prepare: Callable[[], None],
    ) -> tuple[Summary, Tensor | None]:
        """Without `vectors` it only captures. `prepare` gives the model the slice's weights."""
        parts = Parts.of(batch)
        key, outputs = self._key(parts, examples), None
        while outputs is None:
            summary = self._engine.summary(key, partial(self._capture, batch, examples, prepare))
            if vectors is None:
                return summary, None
            outputs = self._engine.compute(key, summary, parts, vectors, seed)
        if outputs[FAILED_CHECKS] > 0:
            prepare()
            self.run_in_pytorch(batch, examples)  # To raise PyTorch's own error.
            raise Error("an index or a value is out of range; check the labels, and the inputs")
        return summary, outputs

    @contextmanager
    def watching_hooks(self, step: int) -> Iterator[None]:
        """The model has a version's weights. A look takes a while, so most steps go without."""
        if self._looks >= FIRST_LOOKS and step < self._step_of_look + STEPS_BETWEEN_LOOKS:
            yield
            return
        if self._looks == 0:
            self._state.changes()
        self._looks, self._step_of_look = self._looks + 1, step
        yield
        if names := [name for name in self._state.changes() if name not in self._harmless]:
            self.check_unchanged(names, lambda: None)
            self._harmless.update(names)

    def check_unchanged(self, variables: list[str], prepare: Callable[[], None]) -> None:
        """Once some of the script's variables have changed."""
        batch, examples = self._samples[0], self._examples
        summary, _ = self.compute(batch, examples, None, 0, prepare)
        if self._capture(batch, examples, prepare).summary.digest != summary.digest:
            raise UsageError(
                f"the function no longer computes what was captured, now that {some(variables)} "
                "has changed in one lane; keep such a value in job.state"
            )


def describe(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    if isinstance(error, RequestError):
        return f"tally's engine refuses its graph: {error}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = str(error).partition("\n")[0]
    return f"tracing it raises {type(error).__name__}: {text} ({place.filename}:{place.lineno})"
