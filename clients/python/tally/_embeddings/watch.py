"""Sees each use of an nn.Embedding's weight, while its present rows are on the servers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch._guards import CompileContext
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

LOOKUPS: tuple[Callable[..., Tensor], ...] = (F.embedding, F.embedding_bag)
# Unlike torch.compiler.disable, it does not import the compiler at once.
not_compiled = _disable_dynamo
# The attributes that show a tensor's numbers, and the methods that do not.
VIEWS = {"data", "T", "mT", "H", "mH", "real"}
BLIND = {
    *("size", "dim", "ndimension", "numel", "nelement", "stride", "element_size", "__len__"),
    *("is_floating_point", "is_complex", "is_contiguous", "get_device", "requires_grad_"),
    *(f"new_{kind}" for kind in ("empty", "zeros", "ones", "full", "tensor")),
}


class Watcher(Protocol):
    def before_lookup(
        self, function: Callable[..., Tensor], ids: Tensor, options: dict[str, Any]
    ) -> Tensor | None:
        """It may return the result, and the function is then not called."""

    def before_reading(self) -> None:
        """Something else is about to get at the numbers."""


_watchers: dict[int, Watcher] = {}  # By the weight's id.


class WatchedWeight(nn.Parameter):
    @classmethod
    def __torch_function__(
        cls, func: Any, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return call_watched(func, args, kwargs or {})

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        return memo.setdefault(id(self), nn.Parameter(self.data.clone()))  # type: ignore[no-any-return]


@not_compiled
def call_watched(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with unwatched():
        if func in LOOKUPS and len(args) == 2 and id(args[1]) in _watchers:
            if (result := _watchers[id(args[1])].before_lookup(func, args[0], kwargs)) is not None:
                return result
        elif may_read(func) and CompileContext.try_get() is None:  # The compiler only inspects it.
            for each in tree_leaves((args, kwargs)):
                if watcher := _watchers.get(id(each)):
                    watcher.before_reading()
        return func(*args, **kwargs)


def may_read(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(func.__self__, "__name__", "") in VIEWS
    return name not in BLIND


def unwatched() -> Any:
    """A context in which the weights are plain parameters."""
    return torch._C.DisableTorchFunctionSubclass()  # type: ignore[no-untyped-call]


@contextmanager
def watched(weight: nn.Parameter, watcher: Watcher) -> Iterator[None]:
    _watchers[id(weight)], weight.__class__ = watcher, WatchedWeight
    try:
        yield
    finally:
        weight.__class__ = nn.Parameter
        del _watchers[id(weight)]
