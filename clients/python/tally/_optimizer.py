"""Translates an optimizer and its scheduler into tables of numbers for the servers."""

import copy
import warnings
from typing import Any

from torch import optim
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tally._errors import UsageError

KINDS = {
    optim.SGD: "sgd",
    optim.Adam: "adam",
    optim.AdamW: "adamw",
    optim.RMSprop: "rmsprop",
    optim.Adagrad: "adagrad",
}
NUMBERS = ("lr", "weight_decay", "momentum", "eps", "alpha")
# Settings that the servers lack. Each is off if it is False or 0.
LACKING = ("amsgrad", "centered", "dampening", "initial_accumulator_value", "lr_decay", "maximize")

GroupSchedule = dict[str, list[float]]


def kind_of(optimizer: optim.Optimizer) -> str:
    """Refuses what the servers would not compute as PyTorch does."""
    kind = KINDS.get(type(optimizer))
    if kind is None:
        raise UsageError(
            f"the servers have no optimizer {type(optimizer).__name__}; use torch.optim's "
            + ", ".join(known.__name__ for known in KINDS)
        )
    for group in optimizer.param_groups:
        for name in LACKING:
            if group.get(name):
                raise UsageError(
                    f"the servers' {type(optimizer).__name__} lacks {name}={group[name]}; remove it"
                )
    if any(state.get("step", 1) for state in optimizer.state.values() if state):
        raise UsageError(
            "this optimizer has taken steps, and the servers would start without its state; "
            "make a new one (to resume a job, run it again)"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise UsageError("the servers cannot run the optimizer's step hooks; remove them")
    decoupled = {group.get("decoupled_weight_decay", False) for group in optimizer.param_groups}
    if len(decoupled) > 1:
        raise UsageError("the groups differ in decoupled_weight_decay; give all the same")
    return "adamw" if decoupled == {True} else kind


def tabulate(
    optimizer: optim.Optimizer, scheduler: LRScheduler | None, steps: int, every: int
) -> list[GroupSchedule]:
    """Each group's settings by step, without the repeats at the end of a list.

    The scheduler takes a step every so many, and is left as it was.
    """
    if scheduler is None:
        return [
            {name: [value] for name, value in settings_of(group).items()}
            for group in optimizer.param_groups
        ]
    if isinstance(scheduler, ReduceLROnPlateau):
        raise UsageError(
            "ReduceLROnPlateau does not follow the step alone, so it cannot be tabulated; use a "
            "scheduler that does, and patience="
        )
    if not isinstance(scheduler, LRScheduler):
        raise UsageError(
            f"{type(scheduler).__name__} is none of torch.optim's schedulers, so it cannot be "
            "tabulated; leave scheduler= out, and call it in the loop, as in "
            "scheduler.step_update(job.step + 1) after job.backward"
        )
    if scheduler.optimizer is not optimizer:
        raise UsageError("the scheduler belongs to another optimizer; give the job that one")

    groups = [copy.deepcopy(group | {"params": None}) for group in optimizer.param_groups]
    state = copy.deepcopy(scheduler.state_dict())
    schedules: list[GroupSchedule] = [{name: [] for name in settings_of(group)} for group in groups]
    try:
        for step in range(0, max(steps, 1), every):
            if step > 0:
                advance(scheduler, step)
            for schedule, group in zip(schedules, optimizer.param_groups, strict=True):
                for name, value in settings_of(group).items():
                    record(schedule[name], step, value)
    finally:
        scheduler.load_state_dict(state)
        for group, saved in zip(optimizer.param_groups, groups, strict=True):
            group.update(saved | {"params": group["params"]})
    return schedules


def summarize(kind: str, schedules: list[GroupSchedule]) -> dict[str, Any]:
    """For the run's job.yaml: the first group's settings, each at its greatest."""
    settings: dict[str, Any] = {name: max(values) for name, values in schedules[0].items()}
    if "beta1" in settings:
        settings["betas"] = [settings.pop("beta1"), settings.pop("beta2")]
    if "momentum" in settings:
        # This one also tells the servers whether any group needs a velocity.
        settings["momentum"] = max(max(schedule["momentum"]) for schedule in schedules)
    return {"kind": kind, **settings}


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


def settings_of(group: dict[str, Any]) -> dict[str, float]:
    settings = {name: float(group[name]) for name in NUMBERS if name in group}
    if "betas" in group:
        settings["beta1"], settings["beta2"] = map(float, group["betas"])
    return settings
