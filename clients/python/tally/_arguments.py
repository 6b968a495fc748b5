"""Checks the arguments of tally.Job, and puts them in the forms of proto/job.proto."""

import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tally._errors import UsageError

Interval = int | Mapping[str, int]

_jobs_done: Counter[Path] = Counter()  # By default folder.


def check_counts(least: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < least):
            raise UsageError(f"{name} must be a whole number of at least {least}, not {count!r}")


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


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


def parse_interval(name: str, interval: Interval | None) -> dict[str, int] | None:
    if interval is None:
        return None
    fields = dict(interval) if isinstance(interval, Mapping) else {"steps": interval}
    if list(fields) not in (["steps"], ["epochs"]):
        raise UsageError(f"{name} must be a number of steps or {{'epochs': N}}, not {interval!r}")
    check_counts(1, **{name: next(iter(fields.values()))})
    return fields


def parse_ema(decay: float | None) -> dict[str, float] | None:
    if decay is None:
        return None
    if isinstance(decay, bool) or not isinstance(decay, int | float) or not 0 <= decay <= 1:
        raise UsageError(f"ema must be a decay from 0 to 1, such as 0.999, not {decay!r}")
    return {"decay": decay}


def url_of(path: Path) -> str | None:
    """If it was s3://BUCKET/FOLDER, from which Path takes a slash."""
    return "s3://" + "/".join(path.parts[1:]) if path.parts[:1] == ("s3:",) else None


def location_of(path: Path) -> str:
    return url_of(path) or str(path.absolute())


def parse_parent(run: str | os.PathLike[str] | None) -> dict[str, Any] | None:
    """A Parent of proto/plan.proto."""
    if run is None:
        return None
    found = re.fullmatch(r"(.+)@(\d+)", os.fspath(run))
    if found is None or Path(run).is_dir():
        return {"folder": location_of(Path(run))}
    return {"folder": location_of(Path(found[1])), "step": int(found[2])}


class Folder:
    """That of a job which starts tally itself. By default, a script's later jobs go within it."""

    def __init__(self, out: str | os.PathLike[str] | None) -> None:
        # In a notebook, a cell that is run again is the same job.
        is_notebook = "ipykernel" in sys.modules
        script = getattr(sys.modules["__main__"], "__file__", "notebook")
        default = Path("runs", "notebook" if is_notebook else Path(script).stem)
        self._path = default if out is None else Path(out)
        self._counts_as = self._path.absolute() if out is None and not is_notebook else None

    @property
    def path(self) -> Path:
        done = _jobs_done[self._counts_as] if self._counts_as else 0
        return self._path / f"stage-{done + 1}" if done else self._path

    def note_done(self) -> None:
        if self._counts_as:
            _jobs_done[self._counts_as] += 1


def given(**fields: Any) -> dict[str, Any]:
    """Without those that are unset, of which an earlier tally would warn."""
    return {
        name: value for name, value in fields.items() if value is not None and value is not False
    }
