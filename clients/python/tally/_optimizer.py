"""Translates optimizers and their schedulers into tables of numbers for the servers."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from torch import optim
from torch.optim.lr_scheduler import LRScheduler

from tally._embeddings.optimizer import RowWiseAdagrad
from tally._errors import UsageError

# The classes of torch.optim that the servers have, each with its options that are fixed for a job.
OPTIONS = {
    "SGD": ("dampening",),
    "Adam": ("amsgrad",),
    "AdamW": ("amsgrad",),
    "RMSprop": ("centered",),
    "Adagrad": ("lr_decay",),
    "Adadelta": ("rho",),
    "Adafactor": ("beta2_decay", "d"),
    "Adamax": (),
    "ASGD": ("lambd",),
    "Muon": ("nesterov", "ns_coefficients", "ns_steps", "adjust_lr_fn"),
    "NAdam": ("momentum_decay", "decoupled_weight_decay"),
    "RAdam": ("decoupled_weight_decay",),
    "Rprop": ("etas", "step_sizes"),
    "SparseAdam": (),
    "RowWiseAdagrad": ("lr_decay", "initial_accumulator_value"),  # This one is tally's.
}
KINDS = {"SparseAdam": "sparse_adam", "RowWiseAdagrad": "rowwise_adagrad"}  # Others are lower case.
# These, and the betas, may change from step to step.
NUMBERS = ("lr", "weight_decay", "momentum", "eps", "alpha")

GroupSchedule = dict[str, list[float]]


class Optimizers:
    """A job's optimizers. Their groups are counted through, in order."""

    def __init__(self, optimizers: optim.Optimizer | Sequence[optim.Optimizer]) -> None:
        self.each = list(optimizers) if isinstance(optimizers, Sequence) else [optimizers]
        self.check()

    def __contains__(self, optimizer: object) -> bool:
        return any(optimizer is own for own in self.each)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.each for group in optimizer.param_groups]

    @property
    def owners(self) -> list[optim.Optimizer]:
        """By group."""
        return [optimizer for optimizer in self.each for _ in optimizer.param_groups]

    def check(self) -> None:
        """Refuses what the servers would not compute as PyTorch does."""
        if not self.each:
            raise UsageError("the list of optimizers is empty; give the job at least one")
        taken: set[int] = set()
        for optimizer in self.each:
            check_optimizer(optimizer)
            own = {id(each) for group in optimizer.param_groups for each in group["params"]}
            if own & taken:
                raise UsageError(
                    f"{type(optimizer).__name__} has a parameter of an optimizer before it in the "
                    "list; give each parameter to one"
                )
            taken |= own

    def tabulate(
        self, schedulers: Sequence[LRScheduler], steps: int, every: int
    ) -> list[GroupSchedule]:
        """Each group's settings by step, without the repeats at the end of a list.

        The schedulers take a step every so many, in their order, and are left as they were.
        """
        self.check()
        for scheduler in schedulers:
            self.check_scheduler(scheduler)
        groups, options = self.param_groups, self._options()
        saved = [copy.deepcopy(group | {"params": None}) for group in groups]
        states = [copy.deepcopy(scheduler.state_dict()) for scheduler in schedulers]
        schedules: list[GroupSchedule] = [
            {name: [value] for name, value in settings_of(group).items()} for group in groups
        ]
        if not schedulers:
            return schedules
        try:
            for step in range(every, steps, every):
                for scheduler in schedulers:
                    advance(scheduler, step)
                for schedule, group in zip(schedules, groups, strict=True):
                    for name, value in settings_of(group).items():
                        record(schedule[name], step, value)
            if self._options() != options:
                raise UsageError(
                    f"the scheduler changes an option that is fixed for the whole job; it may set "
                    f"{', '.join(NUMBERS)} and betas"
                )
        finally:
            for scheduler, state in zip(schedulers, states, strict=True):
                scheduler.load_state_dict(state)
            for group, values in zip(groups, saved, strict=True):
                group.update(values | {"params": group["params"]})
        return schedules

    def summarize(self, schedules: list[GroupSchedule]) -> dict[str, Any]:
        """For `Job.optimizer`: the first group's options, and its settings at their greatest."""
        settings: dict[str, Any] = {name: max(values) for name, values in schedules[0].items()}
        if "beta1" in settings:
            settings["betas"] = [settings.pop("beta1"), settings.pop("beta2")]
        known = {name: value for name, value in settings.items() if name in self.each[0].defaults}
        return known | self._constants(schedules)[0]

    def describe(self, schedules: list[GroupSchedule]) -> list[dict[str, Any]]:
        """For `Program.groups`."""
        constants = self._constants(schedules)
        return [
            {**schedule, "nesterov": bool(group.get("nesterov"))}
            | ({} if own == constants[0] else {"optimizer": own})
            for schedule, group, own in zip(schedules, self.param_groups, constants, strict=True)
        ]

    def greatest_momentum(
        self, optimizer: optim.Optimizer, schedules: list[GroupSchedule]
    ) -> float:
        """If it is 0, the servers keep no velocity for SGD and RMSprop."""
        return max(
            max(schedule.get("momentum", [0]))
            for schedule, owner in zip(schedules, self.owners, strict=True)
            if owner is optimizer
        )

    def _options(self) -> list[dict[str, Any]]:
        return list(map(options_of, self.owners, self.param_groups))

    def _constants(self, schedules: list[GroupSchedule]) -> list[dict[str, Any]]:
        momenta = {
            id(optimizer): {"momentum": self.greatest_momentum(optimizer, schedules)}
            for optimizer in self.each
            if "momentum" in optimizer.defaults
        }
        return [
            options | momenta.get(id(owner), {})
            for owner, options in zip(self.owners, self._options(), strict=True)
        ]

    def check_scheduler(self, scheduler: object) -> None:
        if not isinstance(scheduler, LRScheduler):
            raise UsageError(
                f"{type(scheduler).__name__} is none of torch.optim's schedulers, so it cannot be "
                "tabulated; leave scheduler= out, and call it in the loop, as in "
                "scheduler.step_update(job.step + 1) after job.backward"
            )
        if scheduler.optimizer not in self:
            raise UsageError("the scheduler belongs to another optimizer; give the job that one")


def check_optimizer(optimizer: optim.Optimizer) -> None:
    name = type(optimizer).__name__
    if name not in OPTIONS or type(optimizer) not in (getattr(optim, name, None), RowWiseAdagrad):
        raise UsageError(
            f"the servers have no optimizer {name} (of {type(optimizer).__module__}); use "
            f"torch.optim's {', '.join(filter(vars(optim).get, OPTIONS))}, or tally.RowWiseAdagrad"
        )
    if any(state.get("step", 1) for state in optimizer.state.values() if state):
        raise UsageError(
            "this optimizer has taken steps, and the servers would start without its state; "
            "make a new one (to resume a job, run it again)"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise UsageError("the servers cannot run the optimizer's step hooks; remove them")


def options_of(optimizer: optim.Optimizer, group: dict[str, Any]) -> dict[str, Any]:
    """A group's kind and fixed options, as an Optimizer of proto/job.proto."""
    name = type(optimizer).__name__
    options = {"kind": KINDS.get(name, name.lower())} | {
        key: plain(group.get(key)) for key in OPTIONS[name]
    }
    if "maximize" in optimizer.defaults:
        options["maximize"] = bool(group["maximize"])
    if name in {"Adam", "AdamW"}:
        decoupled = group.get("decoupled_weight_decay", name == "AdamW")
        options["kind"] = "adamw" if decoupled else "adam"
    elif name == "Adagrad":  # PyTorch ignores a group's own.
        options["initial_accumulator_value"] = plain(
            optimizer.defaults["initial_accumulator_value"]
        )
    elif name == "Adafactor":
        options["eps"], options["eps2"] = plain(group["eps"])
    return options


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def advance(scheduler: LRScheduler, step: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the optimizer has taken no step.
        try:
            scheduler.step()
        except ValueError as error:
            raise UsageError(
                f"the scheduler ends before step {step + 1} ({error}); make it as long as the job"
            ) from error


def record(values: list[float], step: int, value: float) -> None:
    if not values or value != values[-1]:
        values += values[-1:] * (step - len(values))
        values.append(value)


def numbers_in(group: dict[str, Any]) -> list[str]:
    """Adafactor's eps is a pair, and fixed."""
    return [name for name in NUMBERS if name in group and not isinstance(group[name], tuple | list)]


def settings_of(group: dict[str, Any]) -> dict[str, float]:
    settings = {name: float(group[name]) for name in numbers_in(group)}
    if "betas" in group:
        settings["beta1"], settings["beta2"] = map(float, group["betas"])
    return settings
