"""The optimizer's settings, as a loop changes them by hand or with a scheduler of its own.

Each slice starts from what the step before has left, which the servers keep as numbers by name.
"""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

from torch import optim
from torch.optim.lr_scheduler import LRScheduler

from tally import _optimizer
from tally._changes import State
from tally._errors import UsageError
from tally._patches import overridden, replaced


class Group:
    """One of the optimizers' `param_groups`."""

    def __init__(
        self,
        optimizers: _optimizer.Optimizers,
        index: int,
        schedules: list[_optimizer.GroupSchedule],
        *,
        scheduled: bool,
    ) -> None:
        self.name = f"param_groups[{index}]"
        optimizer, schedule = optimizers.owners[index], schedules[index]
        self.values, self._schedule = optimizers.param_groups[index], schedule
        self._lacks_velocity = isinstance(optimizer, optim.SGD | optim.RMSprop) and (
            optimizers.greatest_momentum(optimizer, schedules) == 0
        )
        self._names = {setting: f"{self.name}.{setting}" for setting in schedule}
        self._scheduled = {"lr"} if scheduled else set()
        self._scheduled |= {setting for setting, values in schedule.items() if len(values) > 1}
        free = {*_optimizer.numbers_in(self.values), *({"betas"} & set(self.values))}
        # The servers cannot follow a change in these.
        self._fixed = {
            key: self.values[key]
            for key in optimizer.defaults
            if key in self.values and key not in free
        }
        self._parameters = list(map(id, self.values["params"]))
        self._read = itemgetter(*self._fixed, *free)
        self._turned_to: tuple[int, State] | None = None
        self._planned: State = {}
        self._start: tuple[Any, ...] = ()
        self._by_hand: State = {}

    def turn_to(self, step: int, state: State) -> None:
        step = step if self._scheduled else 0
        if self._turned_to == (step, state) and self._is_untouched():
            return
        self._turned_to = step, state
        self._planned = {
            setting: values[min(step, len(values) - 1)]
            for setting, values in self._schedule.items()
        }
        self._by_hand = {name: state[name] for name in self._names.values() if name in state}
        self._set(self._planned)
        self.take_over(state)
        self._start = self._read(self.values)

    def take_over(self, state: State) -> None:
        self._set({setting: state[name] for setting, name in self._names.items() if name in state})

    def _set(self, settings: State) -> None:
        if "betas" in self.values:
            first, second = self.values["betas"]
            self.values["betas"] = (settings.get("beta1", first), settings.get("beta2", second))
        self.values.update({key: settings[key] for key in _optimizer.NUMBERS if key in settings})

    def _is_untouched(self) -> bool:
        return bool(self._read(self.values) == self._start)

    def by_hand(self) -> State:
        """The settings that are now others than the registered ones."""
        if list(map(id, self.values["params"])) != self._parameters:
            refuse_other_groups()
        if self._is_untouched():
            return self._by_hand
        for key, value in self._fixed.items():
            if self.values[key] != value:
                raise UsageError(
                    f"the loop changes {self.name}['{key}'], which is fixed for the whole job; "
                    "set it before the loop"
                )
        changed = {
            setting: value
            for setting, value in _optimizer.settings_of(self.values).items()
            if value != self._planned[setting]
        }
        for setting in sorted(self._scheduled & set(changed)):
            raise UsageError(
                f"the loop changes {self._names[setting]}, which the job's scheduler sets too; "
                "remove scheduler=, and call scheduler.step() after job.backward"
            )
        if "momentum" in changed and self._lacks_velocity:
            raise UsageError(
                "the loop turns momentum on, and the servers keep no velocity for this optimizer; "
                "make it with a momentum, which the loop may set to 0"
            )
        return {self._names[setting]: value for setting, value in changed.items()}


class Slot(NamedTuple):
    """One number in a scheduler."""

    holder: Any
    key: str | int
    start: float
    place: int | None  # If it is in a list.

    def get(self) -> float:
        value = self.holder[self.key]
        return float(value if self.place is None else value[self.place])

    def set(self, value: float) -> None:
        value = int(value) if isinstance(self.start, int) and float(value).is_integer() else value
        if self.place is None:
            self.holder[self.key] = value
        else:
            self.holder[self.key][self.place] = value


class Settings:
    """The job has tabulated `schedulers`. `own` are those that the script may step, by name."""

    def __init__(
        self,
        optimizers: _optimizer.Optimizers,
        schedules: list[_optimizer.GroupSchedule],
        schedulers: Sequence[LRScheduler],
        own: dict[str, LRScheduler],
    ) -> None:
        self._optimizers, self._schedulers = optimizers, schedulers
        scheduled = {id(scheduler.optimizer) for scheduler in schedulers}
        self._groups = [
            Group(optimizers, index, schedules, scheduled=id(owner) in scheduled)
            for index, owner in enumerate(optimizers.owners)
        ]
        free = {name: each for name, each in own.items() if id(each.optimizer) not in scheduled}
        self._slots = dict(slots_of(free))
        self._no_state = NoState()

    def guard(self, undo: ExitStack) -> None:
        """Refuses what only the servers can do, until `undo` ends."""
        for optimizer in self._optimizers.each:
            guard_optimizer(optimizer, self._no_state, undo)
        for scheduler in self._schedulers:
            guard_scheduler(scheduler, undo)

    def begin_slice(self, step: int, state: State) -> None:
        for group in self._groups:
            group.turn_to(step, state)
        for name, slot in self._slots.items():
            slot.set(state.get(name, slot.start))
        for scheduler in self._schedulers:  # For a program that logs it.
            scheduler._last_lr = [group["lr"] for group in scheduler.optimizer.param_groups]

    @contextmanager
    def pretending(self, step: int) -> Iterator[None]:
        """Gives other values than the first step's, for whatever reads them to show itself."""
        rates = {f"param_groups[{place}].lr": 0.123 for place in range(len(self._groups))}
        counts = {name: slot.start + 1 for name, slot in self._slots.items()}
        with ExitStack() as undo:
            undo.callback(self.begin_slice, 0, {})
            self.begin_slice(step, counts | ({} if self._schedulers else rates))
            for scheduler in self._schedulers:
                undo.enter_context(overridden(scheduler, "last_epoch", step))
            yield

    def by_hand(self) -> State:
        """What the servers are to take in place of the registered settings."""
        groups = self._optimizers.param_groups
        if any(optimizer.state is not self._no_state for optimizer in self._optimizers.each):
            refuse_state()
        if len(groups) != len(self._groups):
            refuse_other_groups()
        found: State = {}
        for group, values in zip(self._groups, groups, strict=True):
            if values is not group.values:
                refuse_other_groups()
            found |= group.by_hand()
        return found

    def state(self) -> State:
        """What the next step is to begin with."""
        state = self.by_hand()
        for name, slot in self._slots.items():
            if (value := slot.get()) != slot.start:
                state[name] = value
        return state

    def finish(self, state: State, scheduler_steps: int) -> None:
        """Leaves optimizers and schedulers as PyTorch's loop would. The guards must have ended."""
        self.begin_slice(0, state)
        for step in range(scheduler_steps if self._schedulers else 0):
            for scheduler in self._schedulers:
                # The job has never needed the value after its last step, which a table may lack.
                with suppress(UsageError, ArithmeticError, LookupError):
                    _optimizer.advance(scheduler, step)


class NoState(MutableMapping[Any, Any]):
    """Stands in for `optimizer.state`, which would be empty whatever the servers have."""

    def _refuse(self, *_: Any) -> NoReturn:
        refuse_state()

    __getitem__ = __setitem__ = __delitem__ = __iter__ = __len__ = _refuse


def guard_optimizer(optimizer: optim.Optimizer, no_state: NoState, undo: ExitStack) -> None:
    undo.enter_context(optimizer.register_step_pre_hook(refuse_step))
    # A scheduler warns of a step that comes before any of its optimizer's.
    undo.enter_context(overridden(optimizer, "_opt_called", True))
    state, state_dict = optimizer.state, optimizer.state_dict
    undo.enter_context(replaced(optimizer, "state", no_state))

    def settings_alone() -> dict[str, Any]:
        with replaced(optimizer, "state", state):
            return state_dict()

    undo.enter_context(overridden(optimizer, "state_dict", settings_alone))


def guard_scheduler(scheduler: LRScheduler, undo: ExitStack) -> None:
    step = type(scheduler).step
    # On its class, since its state_dict would hold an attribute of its own.
    undo.enter_context(
        overridden(
            type(scheduler),
            "step",
            lambda own, *rest: refuse_step(own) if own is scheduler else step(own, *rest),
        )
    )


def slots_of(schedulers: dict[str, LRScheduler]) -> Iterator[tuple[str, Slot]]:
    for name, scheduler in schedulers.items():
        holder = vars(scheduler)
        for key, value in holder.items():
            if type(value) is list:
                for place, each in enumerate(value):
                    if is_number(each):
                        yield f"{name}.{key}[{place}]", Slot(holder, key, each, place)
            elif is_number(value):
                yield f"{name}.{key}", Slot(holder, key, value, None)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def refuse_step(owner: object, *_: Any) -> NoReturn:
    raise UsageError(f"the servers take the steps of {type(owner).__name__}; remove this .step()")


def refuse_state() -> NoReturn:
    raise UsageError(
        "the loop uses or replaces optimizer.state, which only the servers have; remove that, or "
        "to reset it use a job for each stage"
    )


def refuse_other_groups() -> NoReturn:
    raise UsageError(
        "the loop changes which groups or parameters the optimizer has; give it all before the "
        "loop, with lr=0 for those that are to wait"
    )
