"""Which of a model's tensors the servers hold, and where they lie in a vector."""

import ctypes
import hashlib
import mmap
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from tally._errors import UsageError
from tally._optimizer import Optimizers

if TYPE_CHECKING:
    from tally._embeddings.tables import Table

# As safetensors names them.
TYPES = {
    torch.float64: "F64",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
# A larger buffer of integers is taken for a constant, so that it need not travel in each step.
MOST_DISCRETE_BYTES = 512 << 10
LORA = re.compile(r"(^|[._])lora([._]|$)", re.IGNORECASE)


@dataclass
class Entry:
    """One tensor of the layout."""

    name: str
    tensor: Tensor
    description: dict[str, Any]  # A Tensor of proto/plan.proto.
    strides: tuple[int, ...]  # In the shared vectors.

    @property
    def frozen(self) -> bool:
        return bool(self.description.get("frozen"))

    @property
    def role(self) -> str:
        return str(self.description.get("role", "parameter"))

    @property
    def size(self) -> int:
        """In bytes."""
        return self.tensor.numel() * self.tensor.element_size()

    def view(self, data: Tensor) -> Tensor:
        """The tensor, in bytes that begin with it."""
        typed = data[: self.size].view(self.tensor.dtype)
        return typed.as_strided(self.tensor.shape, self.strides)


@dataclass
class Buffer:
    name: str
    tensor: Tensor
    start: Tensor  # What it holds when a slice begins.
    owners: list[tuple[nn.Module, str]] = field(default_factory=list)

    def reinstate(self) -> None:
        for module, key in self.owners:
            module._buffers[key] = self.tensor

    def current(self) -> Tensor | None:
        """A module may have put another tensor in its place."""
        module, key = self.owners[0]
        return module._buffers.get(key)

    def value(self) -> Tensor:
        value = self.current()
        if value is None or value.shape != self.start.shape:
            raise UsageError(
                f"the buffer '{self.name}' changes its shape; if it takes that from the first "
                "batch, as quantization's observers do, run the model on one before the job; or "
                "else make it an attribute"
            )
        if value.dtype != self.start.dtype and not self.start.is_floating_point():
            raise UsageError(
                f"the buffer '{self.name}' turns from {self.start.dtype} into {value.dtype}; "
                "register it as that"
            )
        return value.detach()


class Contents:
    """Of a vector. The entries are the weights, and then any buffers."""

    def __init__(self, weights: list[Entry]) -> None:
        self.entries = list(weights)
        self.weights = [entry.tensor for entry in weights]
        self.saved_buffers: dict[int, Buffer] = {}  # By entry.


class Layout(Contents):
    """What the servers hold: parameters, and the buffers that a state dict has.

    Frozen parameters may be `left_out`, so that each lane uses its script's own. Embedding
    `tables` are no entries, since they are in no vector.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizers | torch.optim.Optimizer,
        *,
        is_stale: bool = False,
        store_frozen: bool | None = None,
        tables: Sequence["Table"] = (),
    ) -> None:
        self._is_stale, self.tables = is_stale, tables
        names = {table.name for table in tables}
        found = [entry for entry in parameters_of(model, optimizer) if entry.name not in names]
        stores_all = stores_frozen(model, found, choice=store_frozen)
        super().__init__([entry for entry in found if stores_all or not entry.frozen])
        self.left_out = Contents([entry for entry in found if entry.frozen and not stores_all])
        self.parameters = self.weights + self.left_out.weights  # So an entry's has its index.
        self.fingerprint = fingerprint_of(self.left_out.entries)  # To end that of the data.
        self.trained = [index for index, entry in enumerate(self.entries) if not entry.frozen]
        if not self.trained and not tables:
            raise UsageError("the model has nothing to train; give the optimizer its parameters")
        buffers: dict[int, Buffer] = {}
        for prefix, module in model.named_modules():
            for key, tensor in module._buffers.items():
                if tensor is None or tensor.numel() == 0:
                    continue
                if id(tensor) not in buffers:
                    name = f"{prefix}.{key}".removeprefix(".")
                    buffers[id(tensor)] = Buffer(name, tensor, tensor.detach().clone())
                    if key not in module._non_persistent_buffers_set:
                        self._save(buffers[id(tensor)])
                buffers[id(tensor)].owners.append((module, key))
        self.buffers = list(buffers.values())
        saved = {id(buffer) for buffer in self.saved_buffers.values()}
        self.unsaved_buffers = [buffer for buffer in self.buffers if id(buffer) not in saved]

    def describe(self) -> dict[str, Any]:
        """A Layout of proto/plan.proto."""
        tensors = {"tensors": [entry.description for entry in self.entries]}
        return tensors | (
            {"embeddings": [each.describe() for each in self.tables]} if self.tables else {}
        )

    def _save(self, buffer: Buffer) -> None:
        self.saved_buffers[len(self.entries)] = buffer
        if buffer.tensor.dtype == torch.int64 and buffer.tensor.dim() == 0:
            self.entries.append(describe(buffer.name, buffer.tensor, role="counter"))
        elif not (buffer.tensor.is_floating_point() or self._is_stale) and (
            buffer.tensor.nbytes <= MOST_DISCRETE_BYTES
        ):
            self.entries.append(describe(buffer.name, buffer.tensor, role="discrete"))
        else:
            # The module has applied its own momentum, so the next value is the slices' mean.
            self.entries.append(describe(buffer.name, buffer.tensor, role="statistic", momentum=1))


@dataclass
class SharedVectors:
    """Those in the worker's shared file. Each is named by where it begins."""

    entries: list[Entry]
    offsets: list[int]
    map: Callable[[int], mmap.mmap]

    def views(self, at: int) -> list[Tensor]:
        memory = self.map(at)
        # A storage for each, or saving one tensor would save them all.
        return [
            entry.view(torch.frombuffer(memory, dtype=torch.uint8, count=entry.size, offset=offset))
            for entry, offset in zip(self.entries, self.offsets, strict=True)
        ]


def bits(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def stores_frozen(model: nn.Module, parameters: list[Entry], *, choice: bool | None) -> bool:
    """By default it does, unless the model is an adapter's, whose base is a file of its own."""
    if isinstance(choice, bool):
        return choice
    if choice is not None:
        raise UsageError(f"store_frozen must be True, False or None, not {choice!r}")
    frozen = sum(entry.tensor.numel() for entry in parameters if entry.frozen)
    is_adapter = any(LORA.search(entry.name) for entry in parameters if not entry.frozen) or any(
        getattr(module, "peft_config", None) for module in model.modules()
    )
    if not (frozen and is_adapter):
        return True
    print(
        f"note: this model has an adapter, so model.safetensors leaves out its {frozen:,} frozen "
        "parameters; store_frozen=True keeps them",
        file=sys.stderr,
        flush=True,
    )
    return False


def fingerprint_of(left_out: list[Entry]) -> str:
    """Of every bit, since lanes whose weights differ at all would give other gradients."""
    digest = hashlib.sha256()
    for entry in left_out:
        digest.update(f"{entry.name} {entry.tensor.dtype} {list(entry.tensor.shape)}".encode())
        values = entry.tensor.detach().cpu().contiguous()
        digest.update((ctypes.c_char * entry.size).from_address(values.data_ptr()))
    return f"+frozen:{digest.hexdigest()}" if left_out else ""


def describe(name: str, tensor: Tensor, **more: Any) -> Entry:
    description: dict[str, Any] = {"name": name, "shape": list(tensor.shape), **more}
    if tensor.layout != torch.strided or tensor.dtype not in {torch.float32, *TYPES}:
        raise UsageError(f"'{name}' is {tensor.layout}, {tensor.dtype}; make it dense, and real")
    if tensor.dtype != torch.float32 and more.get("role") != "counter":
        description |= {"type": TYPES[tensor.dtype], "frozen": more.get("role") != "discrete"}
    # A memory format, such as channels_last, is kept.
    strides = tensor.stride()
    order = sorted(range(tensor.dim()), key=lambda dimension: -strides[dimension])
    if not tensor.is_contiguous():
        if tensor.dtype == torch.float32 and tensor.permute(order).is_contiguous():
            description["order"] = order
        else:
            strides = torch.empty(tensor.shape, device="meta").stride()
    return Entry(name, tensor, description, strides)


def parameters_of(
    model: nn.Module, optimizer: Optimizers | torch.optim.Optimizer
) -> Iterator[Entry]:
    groups = {
        id(parameter): number
        for number, group in enumerate(optimizer.param_groups, start=1)
        for parameter in group["params"]
    }
    names: dict[int, str] = {}  # By address.
    for name, parameter in model.named_parameters():
        if isinstance(parameter, nn.parameter.UninitializedParameter):
            raise UsageError(f"'{name}' has no shape yet; run the model once before the job")
        group = groups.pop(id(parameter), 0) * parameter.requires_grad
        if parameter.numel() == 0:
            continue
        if group and parameter.dtype != torch.float32:
            raise UsageError(
                f"'{name}' is {parameter.dtype}, and the servers train float32; "
                "call model.float(), and use torch.autocast in the loop"
            )
        if (other := names.setdefault(parameter.data_ptr(), name)) != name:
            raise UsageError(f"'{other}' and '{name}' share memory; make them one Parameter")
        yield describe(name, parameter, group=group, frozen=not group)
    if groups:
        raise UsageError("the optimizer has a parameter that the model lacks; make it the model's")
