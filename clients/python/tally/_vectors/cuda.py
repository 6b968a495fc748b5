"""The calls that only a real device has. All else of a GPU's path also runs on CPU tensors."""

import sys
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

PORTABLE = 1  # cudaHostRegisterPortable


def pin(memory: Tensor, device: torch.device) -> bool:
    """Page-locks host memory, so that copies need not wait or be staged. Says whether it could."""
    if device.type != "cuda":
        return False
    runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
    error = int(runtime.cudaHostRegister(memory.data_ptr(), memory.nbytes, PORTABLE))
    if error:
        # CUDA keeps the error until it is asked for, which PyTorch does after any launch.
        with suppress(RuntimeError):
            torch.ones(1, device=device)
        say_once(f"cannot page-lock memory (CUDA error {error}), so copies to the GPU are slower")
    return not error


def unpin(memory: Tensor) -> None:
    torch.cuda.cudart().cudaHostUnregister(memory.data_ptr())  # type: ignore[no-untyped-call]


def synchronize(device: torch.device) -> None:
    """Waits for all launches and copies."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    elif device.type != "cpu":
        getattr(torch, device.type).synchronize()


@cache
def say_once(warning: str) -> None:
    print(f"tally: warning: {warning}", file=sys.stderr)
