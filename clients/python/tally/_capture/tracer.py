"""Runs a function once, and writes each ATen op that it calls into a graph."""

import mmap
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tally._capture.errors import Unsupported
from tally._capture.graph import Graph, element_of
from tally._capture.guards import FOLLOWS_DATA, Guards
from tally._capture.memory import Memory, address_of
from tally._capture.rules import RULES
from tally._capture.rules.table import IN_PLACE, Rule
from tally._capture.values import Value, check, constant
from tally._patches import replaced

# These take nothing but a shape and a type from their tensors.
FACTORIES = {
    *(f"{kind}_like" for kind in ("empty", "zeros", "ones", "full")),
    *(f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")),
    *("is_same_size", "sym_size", "sym_stride", "sym_numel", "result_type", "_shape_as_tensor"),
}
ASSERTIONS = {"_assert_async", "_is_all_true"}  # The latter only ever guards an error.
SHAPE_ASSERTIONS = {"_assert_tensor_metadata", "_assert_scalar"}
SHAPE_FOLLOWS_DATA = {"nonzero", "masked_select", "_unique2", "unique_consecutive", "unique_dim"}
LEAST_MAPPED = 1 << 20  # Bytes.
SMALL_INTEGERS = (torch.uint8, torch.int8, torch.int16)
LASTS = "it changes a weight, or another tensor that lasts beyond the batch"

_active: list["Tracer"] = []


def refuse_if_tracing(obstacle: str) -> None:
    if _active:
        raise _active[-1].fail(Unsupported(obstacle))


def tensors_in(*trees: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


class Tracer(TorchDispatchMode):
    """It sees ops before PyTorch takes them apart, since autograd is not between.

    PyTorch still runs each, to give tensors of the right shapes and types; but it skips the costly
    ones, so only the numbers of tensors that follow from constants are right.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.memory = graph, Memory(graph)
        self._failure: Unsupported | None = None
        self._open: list[OpOverload] = []  # That are being taken apart, from the outermost.

    @contextmanager
    def tracing(self) -> Iterator[None]:
        generators = python_generators()
        with ExitStack() as stack:
            _active.append(self)
            stack.callback(_active.pop)
            # Libraries then leave out their shortcuts for particular values.
            stack.enter_context(replaced(torch.compiler, "_is_compiling_flag", True))
            stack.enter_context(replaced(torch.backends.mha, "_is_fastpath_enabled", False))
            stack.enter_context(Guards(self.memory, self.fail).installed())
            stack.enter_context(replaced(checkpoint, "_checkpoint_hook", self._checkpoint))
            stack.callback(torch.clear_autocast_cache)
            torch.clear_autocast_cache()
            stack.enter_context(torch._C._AutoDispatchBelowAutograd())
            stack.enter_context(self)
            try:
                yield
            except Exception:
                if self._failure is None:
                    raise
        if self._failure is not None:  # Even if the function has caught it.
            raise self._failure
        if python_generators() != generators:
            raise Unsupported("it draws random numbers from Python's or NumPy's generator")

    def fail(self, error: Unsupported, op: str = "") -> Unsupported:
        self._failure = self._failure or error.locate(op)
        return error

    def _checkpoint(self, _: object) -> AbstractContextManager[None]:
        self.graph.recomputes = True
        return nullcontext()

    def __torch_dispatch__(
        self, func: OpOverload, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        try:
            return self._lower(func, args, kwargs or {})
        except Unsupported as error:
            if not self._open:
                self.fail(error, func._schema.name.replace("::", "."))
            raise

    def _lower(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = func._opname if func.namespace == "aten" else ""
        if name in SHAPE_ASSERTIONS:
            return None
        if name in ASSERTIONS:
            if self.memory.is_fixed(args[0]):
                return func(*args, **kwargs)
            check(self.memory.read(args[0]).to(torch.bool))
            return torch.ones((), dtype=torch.bool) if func._schema.returns else None
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        tensors = tensors_in(args[0] if is_view else (args, kwargs))
        if func._schema.is_mutable and not is_view:
            return self._write(func, args, kwargs)
        rule = RULES.get(name)
        draws = torch.Tag.nondeterministic_seeded in func.tags
        is_exact = not draws and (rule is None or rule.is_exact) and (is_view or rule is not None)
        if name in FACTORIES or (is_exact and all(map(self.memory.is_constant, tensors))):
            return self._fold(func, args, kwargs)
        is_fixed = not draws and all(map(self.memory.is_fixed, tensors))
        try:
            result = NotImplemented
            if rule is not None:
                result = self._follow(rule, func, args, kwargs)
            if result is NotImplemented:
                result = self._decompose(func, args, kwargs, is_fixed=is_fixed)
        except Unsupported:
            if not is_fixed:
                raise
            return self._fold(func, args, kwargs)
        return result

    def _fold(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Lets PyTorch compute a constant."""
        result = func(*args, **kwargs)
        given = {address_of(each) for each in tensors_in(args) if each.layout == torch.strided}
        for tensor in tensors_in(result):
            if tensor.layout != torch.strided:
                continue
            if address_of(tensor) not in given or func._opname == "lift_fresh":
                self.memory.allow_writes(tensor)
            if "empty" in func._opname:
                tensor.zero_()
        if func._opname in ("arange", "linspace") and result.is_floating_point() and len(args) == 3:
            # PyTorch rounds these by the width of the processor's vectors.
            start, end, step = args
            step = step if func._opname == "arange" else (end - start) / max(step - 1, 1)
            result.copy_(torch.arange(len(result), dtype=torch.float64) * step + start)
        return result

    def _decompose(
        self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], *, is_fixed: bool
    ) -> Any:
        """PyTorch's own ways to say an op in others."""
        name = func._opname
        if name in ("_local_scalar_dense", "equal", "allclose", "is_nonzero"):
            raise Unsupported(FOLLOWS_DATA)
        if name in SHAPE_FOLLOWS_DATA:
            raise Unsupported("a tensor's shape depends on another's values")
        ways = [func.decompose]
        if not is_fixed:
            ways += [getattr(func, "prim_impl", None), decomposition_table.get(func)]  # type: ignore[list-item]
        if self._open.count(func) < 3:
            self._open.append(func)
            try:
                with self:
                    for way in filter(None, ways):
                        if (result := way(*args, **kwargs)) is not NotImplemented:
                            return result
            finally:
                self._open.pop()
        raise Unsupported(f"tally's engine has no op for {func._schema.name.replace('::', '.')}")

    def _follow(
        self, rule: Rule, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        def read(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            return self.memory.read(leaf) if leaf.numel() or not rule.skips_empty else None

        given, named = tree_map(read, (args, kwargs))
        values = rule.lower(*([self.graph] if rule.takes_graph else []), *given, **named)
        if values is NotImplemented:
            return values
        inputs = tensors_in(args)
        while self.graph.updates:
            self._update(inputs, *self.graph.updates.pop())
        if can_skip(rule, func, inputs, values) and values is not given[0]:
            result = tree_map(lambda value: blank(value, inputs), values)
        else:
            result = func(*args, **kwargs)
        if rule.is_costly and any(each.dtype == torch.bfloat16 for each in inputs):
            self.graph.is_bf16 = True
        stops = func._opname == "detach" or not torch.is_grad_enabled()
        for tensor, value in zip(tree_leaves(result), tree_leaves(values), strict=True):
            if tensor.numel() == 0:
                continue
            is_alias = bool(inputs) and address_of(tensor) == address_of(inputs[0])
            if not is_alias:
                check_type(tensor, inputs, only_moves=rule.only_moves)
                self._check_not_rounded(tensor, inputs)
                self.memory.allow_writes(tensor)
            if is_alias and self.memory.is_constant(inputs[0]):
                continue
            if stops and value.node.needs_gradient:
                refuse_own_backward()
            value = value.to(element_of(tensor.dtype)).reshape(tensor.shape)
            if stops and tensor is not args[0]:
                value = value.detach()
            is_detached = is_alias and (stops or self.memory.is_detached(inputs[0]))
            self.memory.bind(tensor, value, is_detached=is_detached)
        return result

    def _check_not_rounded(self, result: Tensor, inputs: list[Tensor]) -> None:
        """The engine has a batch's float64 in float32, which would give other integers."""
        doubles = (each for each in inputs if each.dtype == torch.float64)
        if not result.is_floating_point() and not all(map(self.memory.is_constant, doubles)):
            raise Unsupported(f"it makes {result.dtype} from torch.float64")

    def _update(self, inputs: list[Tensor], old: Value, new: Value) -> None:
        targets = [each for each in inputs if self.memory.read(each) is old]
        if not targets or not self.memory.is_writable(targets[0]):
            raise Unsupported(LASTS)
        self.memory.write(targets[0], new)

    def _write(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """An op in place is the same op, and then a copy."""
        name, target = func._opname, args[0] if args else None
        plain = None
        if isinstance(kwargs.get("out"), Tensor):
            kwargs = dict(kwargs)
            target, plain = kwargs.pop("out"), func.overloadpacket
        elif name.endswith("_"):
            twin = name.replace("__i", "__", 1) if name.endswith("__") else name[:-1]
            plain = IN_PLACE.get(name) or getattr(torch.ops.aten, twin, None)
        if plain is None or not isinstance(target, Tensor):
            return self._decompose(func, args, kwargs, is_fixed=False)
        if not self.memory.is_writable(target):
            raise Unsupported(LASTS)
        self._open.append(func)
        try:
            with self:
                result = plain(*args, **kwargs)
        finally:
            self._open.pop()
        if target.numel() == 0 or result is target:
            return target
        if not (self.memory.is_constant(target) and self.memory.is_constant(result)):
            value = self.memory.read(result).to(element_of(target.dtype))
            value = value.reshape(value.shape[max(value.rank - target.dim(), 0) :])
            value = value if torch.is_grad_enabled() else value.detach()
            self.memory.write(target, value.expand(target.shape))
            if value.node.needs_gradient:
                return target
        target.copy_(result)
        return target

    def value_of(self, number: Tensor | float) -> Value:
        if isinstance(number, Tensor):
            return self.memory.read(number)
        return constant(self.graph, torch.tensor(float(number)))


def can_skip(rule: Rule, func: OpOverload, inputs: list[Tensor], values: Any) -> bool:
    if rule.is_costly:
        return not all(each.node.is_fixed for each in tree_leaves(values))
    return (
        torch.Tag.pointwise in func.tags
        and not rule.only_moves
        and all(each.dtype == torch.float32 and each.is_contiguous() for each in inputs)
        and values.node.needs_gradient
    )


def blank(value: Value, inputs: list[Tensor]) -> Tensor:
    """In the place of a result, in the type and the memory format that PyTorch would give it."""
    first = inputs[0]
    is_last = value.rank == 4 and value.strides[1] == 1 and any(map(has_channels_last, inputs[:2]))
    order = [0, 2, 3, 1] if is_last else None
    size = value.size * first.element_size()
    if first.is_cpu and size >= LEAST_MAPPED:  # Its pages cost nothing until they are written.
        zeros = torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=first.dtype)
    else:
        zeros = first.new_zeros(value.size)
    return zeros.as_strided(value.shape, Value.of(value.node, value.shape, order).strides)


def has_channels_last(tensor: Tensor) -> bool:
    return tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


def check_type(result: Tensor, inputs: list[Tensor], *, only_moves: bool) -> None:
    """The engine has float32, int64 and bool. It takes bfloat16 for mixed precision."""
    is_kept = only_moves and all(each.dtype in (result.dtype, torch.bool) for each in inputs[:1])
    if result.dtype in (torch.float64, torch.float16, *SMALL_INTEGERS) and not is_kept:
        raise Unsupported(f"it computes in {result.dtype}")


def refuse_own_backward() -> None:
    """The forward pass of a torch.autograd.Function runs as if under no_grad."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is torch.autograd.Function.apply.__code__:
            raise Unsupported(f"{frame.f_locals['cls'].__name__} has a backward pass of its own")
        frame = frame.f_back


def python_generators() -> tuple[Any, ...]:
    numpy = sys.modules.get("numpy")
    _, key, *place = numpy.random.get_state() if numpy else (None, b"")
    return random.getstate(), bytes(key), place
