"""What a job must know of those before it: in this process, and in its folder."""

import sys
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from torch import optim

from tally._optimizer import Optimizers

FORMAT = slice(12, 16)  # Within a manifest; see docs/checkpoints.md.
FORMAT_OF_TABLES = 3

_trained_in: WeakKeyDictionary[optim.Optimizer, Path | None] = WeakKeyDictionary()


def note_trained(optimizers: Optimizers, folder: Path | None) -> None:
    for optimizer in optimizers.each:
        _trained_in[optimizer] = folder


def warn_of_lost_state(optimizers: Optimizers, folder: Path | None) -> None:
    """A job in the same folder resumes the earlier one, with its state."""
    for optimizer in optimizers.each:
        if optimizer not in _trained_in or (folder and _trained_in[optimizer] == folder):
            continue
        if type(optimizer) is optim.SGD and not any(
            group["momentum"] for group in optimizer.param_groups
        ):
            continue
        print(
            f"warning: an earlier job has used this {type(optimizer).__name__}, but this one "
            "starts without the state that it built up; make a new optimizer, or carry the state "
            "over with start_from=",
            file=sys.stderr,
            flush=True,
        )


def has_all_frozen(folder: Path | None) -> bool:
    """Whether it has a run that leaves no frozen weights out, as none of the first release does."""
    return has_run_without(folder, b"+frozen:")  # See Layout.fingerprint.


def has_run_in_pytorch(folder: Path | None) -> bool:
    return has_run_without(folder, b"tally's engine, ")  # See CapturedFunction.amend.


def has_run_without_tables(folder: Path | None) -> bool:
    manifest = newest_manifest(folder)
    return manifest is not None and int.from_bytes(manifest[FORMAT], "little") < FORMAT_OF_TABLES


def has_run_without(folder: Path | None, text: bytes) -> bool:
    manifest = newest_manifest(folder)
    return manifest is not None and text not in manifest


def newest_manifest(folder: Path | None) -> bytes | None:
    manifests = sorted(folder.glob("checkpoints/*.manifest")) if folder else []
    for manifest in reversed(manifests):
        with suppress(OSError):  # A running job may just have removed it.
            return manifest.read_bytes()
    return None
