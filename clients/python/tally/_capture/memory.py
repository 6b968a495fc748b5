"""Which value each of PyTorch's tensors stands for, through views and writes in place."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tally._capture.errors import Unsupported
from tally._capture.graph import Graph
from tally._capture.values import Value, concat, constant, take

LEFT_OVER = "_tally_traced"  # An attribute of the tensors whose numbers mean nothing.


@dataclass
class Storage:
    dtype: torch.dtype
    value: Value  # Its dimensions are in the order in which PyTorch has the numbers.
    writes: int = 0


class Binding(NamedTuple):
    tensor: Tensor  # So that its id stays its own.
    address: int
    value: Value
    writes: int  # Of its storage, by then.
    is_detached: bool


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def all_of_storage(tensor: Tensor) -> Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided([count], [1], 0)


def order_of(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))


def is_whole(tensor: Tensor) -> bool:
    return (
        tensor.nbytes == tensor.untyped_storage().nbytes()
        and tensor.permute(order_of(tensor)).is_contiguous()
    )


class Memory:
    """A tensor that it knows nothing of is a constant."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._storages: dict[int, Storage] = {}  # By address.
        self._bindings: dict[int, Binding] = {}  # By id.
        self._writable: dict[int, Tensor] = {}  # By address.

    def allow_writes(self, tensor: Tensor) -> None:
        self._writable[address_of(tensor)] = tensor

    def is_writable(self, tensor: Tensor) -> bool:
        return tensor.numel() == 0 or address_of(tensor) in self._writable

    def bind(self, tensor: Tensor, value: Value, *, is_detached: bool = False) -> None:
        address = address_of(tensor)
        if address not in self._storages and is_whole(tensor):
            self._storages[address] = Storage(tensor.dtype, value.permute(order_of(tensor)))
        writes = self._writes_to(address)
        self._bindings[id(tensor)] = Binding(tensor, address, value, writes, is_detached)

    def is_constant(self, tensor: Tensor) -> bool:
        if hasattr(tensor, LEFT_OVER):
            raise Unsupported("it keeps a tensor from one batch for the next")
        if tensor.numel() == 0 or tensor.layout != torch.strided:
            return True
        return self._binding_of(tensor) is None and address_of(tensor) not in self._storages

    def is_fixed(self, tensor: Tensor) -> bool:
        """Whether it follows from constants alone. Only then do its own numbers count."""
        return self.is_constant(tensor) or self.read(tensor).node.is_fixed

    def is_detached(self, tensor: Tensor) -> bool:
        """One that no op has made is `.data` of a weight, or else was a constant once."""
        if binding := self._binding_of(tensor):
            return binding.is_detached
        return not self.is_writable(tensor) and not self.is_constant(tensor)

    def read(self, tensor: Tensor) -> Value:
        if self.is_constant(tensor):
            return constant(self._graph, tensor)
        binding = self._binding_of(tensor)
        if binding is not None and binding.writes == self._writes_to(binding.address):
            return binding.value
        storage = self._storages[address_of(tensor)]
        if tensor.dtype != storage.dtype:
            raise Unsupported("it takes a tensor's bytes for another type")
        flat = flatten(storage)
        value = Value(flat.node, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
        is_detached = self.is_detached(tensor)
        value = value.detach() if is_detached else value
        self.bind(tensor, value, is_detached=is_detached)
        return value

    def write(self, tensor: Tensor, value: Value) -> None:
        """Before the tensor's own numbers change."""
        address = address_of(tensor)
        is_detached = self.is_detached(tensor)
        if address not in self._storages:
            first = constant(self._graph, all_of_storage(tensor))
            self._storages[address] = Storage(tensor.dtype, first)
        storage = self._storages[address]
        is_unseen = is_detached or not torch.is_grad_enabled()
        before = flatten(storage) if is_unseen and storage.value.node.needs_gradient else None
        if is_whole(tensor):
            storage.value = value.permute(order_of(tensor))
        else:
            storage.value = with_part(flatten(storage), tensor, value)
        storage.writes += 1
        if before is None:
            self.bind(tensor, value, is_detached=is_detached)
        else:  # Autograd knows nothing of the write, and so passes the gradient through it.
            storage.value = flatten(storage).detach() + (before - before.detach())

    def was_written(self, tensor: Tensor) -> bool:
        return self._writes_to(address_of(tensor)) > 0

    def mark_left_over(self, kept: set[int]) -> None:
        """A later trace must not take what the function keeps of this one for constants."""
        for binding in self._bindings.values():
            if binding.address not in kept and not binding.value.node.is_fixed:
                setattr(binding.tensor, LEFT_OVER, True)

    def _binding_of(self, tensor: Tensor) -> Binding | None:
        binding = self._bindings.get(id(tensor))
        return binding if binding and binding.address == address_of(tensor) else None

    def _writes_to(self, address: int) -> int:
        return self._storages[address].writes if address in self._storages else 0


def flatten(storage: Storage) -> Value:
    """As it lies in PyTorch's memory."""
    node = storage.value.dense()
    return Value.of(node, [node.size])


def with_part(flat: Value, view: Tensor, part: Value) -> Value:
    """`flat` with `part` in the places that the view has."""
    order = order_of(view)
    view, part = view.permute(order), part.permute(order)
    places = torch.arange(flat.size)
    own = places.as_strided(view.shape, view.stride(), view.storage_offset()).reshape(-1)
    # A slice along one dimension has a run of numbers in each row.
    breaks = (own.diff() != 1).nonzero()
    run = int(breaks[0]) + 1 if len(breaks) else len(own)
    rows = len(own) // run
    row, start = flat.size // rows, int(own[0])
    if rows * row == flat.size and torch.equal(
        own, places.view(rows, row)[:, start:][:, :run].flatten()
    ):
        table = flat.reshape([rows, row])
        parts = [
            table.narrow(1, 0, start),
            part.reshape([rows, run]),
            table.narrow(1, start + run, row - start - run),
        ]
        return concat([each for each in parts if each.size], 1).to(flat.element).reshape([-1])
    places[own.clone()] = flat.size + torch.arange(len(own))
    both = concat([flat, part.reshape([-1])], 0)
    return take(both, 0, constant(flat.graph, places)).to(flat.element)
