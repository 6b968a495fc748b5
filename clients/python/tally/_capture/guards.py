"""What Python can do to a tensor without an op, which a trace would therefore miss."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from tally._capture.errors import Unsupported
from tally._capture.memory import Memory
from tally._patches import overridden, replaced

# The methods that hand a tensor's numbers to Python.
READERS = (
    *("item", "tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"),
    *("__bool__", "__int__", "__float__", "__index__"),
)
FOLLOWS_DATA = "Python reads a tensor's values, so what it does may depend on them"
BASE: Any = torch._C.TensorBase


class Guards:
    """`fail` is given each obstacle and its op, and returns what to raise."""

    def __init__(self, memory: Memory, fail: Callable[[Unsupported, str], Unsupported]) -> None:
        self._memory, self._fail = memory, fail

    @contextmanager
    def installed(self) -> Iterator[None]:
        hook = partial(self._refusing, "it puts a hook on a gradient")
        members = {
            **{name: self._reader(name) for name in READERS},
            "register_hook": hook("Tensor.register_hook"),
            "requires_grad": property(self._requires_grad, BASE.requires_grad.__set__),
            "data": property(BASE.data.__get__, self._assign_data),
        }
        with ExitStack() as stack:
            for name, member in members.items():
                stack.enter_context(overridden(Tensor, name, member))
            for name in ("grad", "backward"):
                refusal = self._refusing("it computes gradients itself", f"torch.autograd.{name}")
                stack.enter_context(replaced(torch.autograd, name, refusal))
            stack.enter_context(replaced(torch.random, "default_generator", self._generator()))
            yield

    def _refusing(self, obstacle: str, op: str) -> Callable[..., NoReturn]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise self._fail(Unsupported(obstacle), op)

        return refuse

    def _reader(self, name: str) -> Callable[..., Any]:
        method = getattr(Tensor, name)

        def guarded(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            with _disable_current_modes():
                if not self._memory.is_fixed(tensor):
                    raise self._fail(Unsupported(FOLLOWS_DATA), f"Tensor.{name}")
                return method(tensor, *args, **kwargs)

        return guarded

    def _requires_grad(self, tensor: Tensor) -> bool:
        """As it would be outside a trace, where autograd is at work."""
        if BASE.requires_grad.__get__(tensor):
            return True
        with _disable_current_modes():
            memory = self._memory
            return not memory.is_constant(tensor) and memory.read(tensor).node.needs_gradient

    def _assign_data(self, tensor: Tensor, data: Tensor) -> None:
        """TracedModel names a weight that gets other data."""
        if not isinstance(tensor, nn.Parameter) and not self._memory.is_constant(tensor):
            self._refusing("it assigns to a tensor's .data", "Tensor.data")()
        BASE.data.__set__(tensor, data)

    def _generator(self) -> SimpleNamespace:
        """The engine's draws are independent of each other, whatever PyTorch's generator is."""
        own = torch.default_generator
        refusal = self._refusing("it seeds or restores PyTorch's generator", "")
        setters = dict.fromkeys(("manual_seed", "seed", "set_state"), refusal)
        return SimpleNamespace(get_state=own.get_state, initial_seed=own.initial_seed, **setters)
