"""Compares what the engine makes of a slice with what PyTorch does, without chance."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from tally._capture.batches import copy_of
from tally._capture.errors import Unsupported
from tally._capture.slices import FIRST_METRIC, LOSS, LossTracer, Summary
from tally._embeddings.traffic import Rows
from tally._embeddings.watch import unwatched
from tally._figures import figures_of
from tally._vectors.layout import Layout

# In a deep model rounding flips ReLUs and ties, so no fixed tolerance suits all. Where the first of
# a pair is not met, PyTorch runs again with its weights off by the second, to see results drift.
FP32 = 1e-3, 1e-5
TF32 = 1e-3, 1e-3  # PyTorch's default for convolutions on a GPU.
BF16 = 3e-2, 4e-3
DRIFTS = 4
MOST_THREADS = 4

Results = dict[str, Tensor]  # The loss and what the slice gives for each tensor, by name.


class Calm(TorchDispatchMode):
    """Has each random draw give its mean, as a calm graph does."""

    def __torch_dispatch__(
        self, func: OpOverload, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        names = [each.name for each in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        name = func._opname.removesuffix("_").removesuffix("_like")
        if name in ("native_dropout", "native_dropout_backward"):
            same = args[0].clone()
            return (same, torch.ones_like(same, dtype=torch.bool)) if "p" in given else same
        if torch.Tag.nondeterministic_seeded not in func.tags and "dropout_p" not in given:
            return func(*args, **(kwargs or {}))
        means = {
            "bernoulli": given.get("p", 0.5 if func._schema.is_mutable else given.get("self")),
            "rand": 0.5,
            "randn": 0.0,
            "uniform": (given.get("from", 0) + given.get("to", 1)) / 2 if name == "uniform" else 0,
            "normal": given.get("mean", 0.0),
            "randint": (given.get("low", 0) + given.get("high", 0)) // 2,
        }
        if name in means and func._opname.endswith("_"):  # Drawing first would only take time.
            return args[0].copy_(torch.as_tensor(means[name]))
        rates = ("dropout_p", "dropout")
        plain = [0.0 if key in rates else each for key, each in zip(names, args, strict=False)]
        result = func(*plain, **(kwargs or {}))
        return result.copy_(torch.as_tensor(means[name])) if name in means else result


@contextmanager
def on_idle_cores() -> Iterator[None]:
    """The other lanes have yet to start."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads, min(len(os.sched_getaffinity(0)), MOST_THREADS)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def in_pytorch(
    tracer: LossTracer, layout: Layout, batch: Any, examples: int, *, calm: bool
) -> Results:
    trained = [layout.entries[index] for index in layout.trained]
    with tracer.model.buffers_kept(), on_idle_cores(), Calm() if calm else nullcontext():
        with tracer.around(examples):
            loss, weight, _ = figures_of(tracer.function, copy_of(batch))
        summed = loss.float().sum() * float(examples if weight is None else weight)
        tensors = [entry.tensor for entry in trained] + [each.weight for each in layout.tables]
        with unwatched():
            gradients = (
                torch.autograd.grad(summed, tensors, allow_unused=True)
                if loss.requires_grad
                else ()
            )
        results = {
            f"the gradient of '{entry.name}'": each
            for entry, each in zip(trained, gradients, strict=False)
            if each is not None
        }
        rows = [
            tracer.lookups.rows_of(table, each)
            for table, each in enumerate(gradients[len(trained) :])
            if each is not None
        ]
        results |= of_rows(layout, rows + tracer.lookups.take_collected())
        for index, buffer in layout.saved_buffers.items():
            if layout.entries[index].role == "statistic":
                results[f"the buffer '{buffer.name}'"] = buffer.value().clone()
    torch.clear_autocast_cache()
    return {
        name: each.detach().float().cpu() for name, each in ({"the loss": loss} | results).items()
    }


def in_engine(layout: Layout, summary: Summary, outputs: Tensor, vector: list[Tensor]) -> Results:
    results = {"the loss": outputs[LOSS]}
    updates = updates_in(layout, summary, outputs)
    for index, entry in enumerate(layout.entries):
        if entry.role == "statistic":
            own = vector[index] if index in summary.present else entry.tensor.detach().float().cpu()
            results[f"the buffer '{entry.name}'"] = updates.get(index, own)
        elif entry.role == "parameter" and index in summary.present:
            results[f"the gradient of '{entry.name}'"] = vector[index]
    return results


def of_rows(layout: Layout, gradients: list[Rows]) -> Results:
    """For each table, the sums for its ids in ascending order."""
    results = {}
    for table in {each.table for each in gradients}:
        own = [each for each in gradients if each.table == table]
        ids, places = torch.unique(torch.cat([each.ids.cpu() for each in own]), return_inverse=True)
        values = torch.cat([each.values.cpu() for each in own])
        sums = values.new_zeros(len(ids), values.shape[1]).index_add(0, places, values)
        results[f"the gradient of '{layout.tables[table].name}'"] = sums
    return results


def updates_in(layout: Layout, summary: Summary, outputs: Tensor) -> dict[int, Tensor]:
    shapes = [layout.entries[index].tensor.shape for index in summary.updated]
    rest = outputs[FIRST_METRIC + len(summary.metrics) :]
    parts = torch.split(rest, [each.numel() for each in shapes])
    return {
        i: part.view(shape) for i, part, shape in zip(summary.updated, parts, shapes, strict=False)
    }


def size_of(tensor: Tensor) -> float:
    """The norm of what is finite."""
    size = float(tensor.norm())
    return size if math.isfinite(size) else float(tensor[tensor.isfinite()].norm())


def distance(one: Tensor, other: Tensor) -> float:
    """What is not finite in both counts as the same."""
    if math.isfinite(size := float(torch.dist(one, other))):
        return size
    return float(torch.where(one.isfinite() | other.isfinite(), one - other, 0).norm())


@contextmanager
def weights_off_by(layout: Layout, noise: float) -> Iterator[None]:
    generator = torch.Generator().manual_seed(0)
    parameters = [each for each in layout.parameters if each.is_floating_point()]
    own = [each.data for each in parameters]
    for each in parameters:
        factors = 1 + noise * (2 * torch.rand(each.shape, generator=generator) - 1)
        each.data = each.data * factors.to(each)
    try:
        yield
    finally:
        for each, data in zip(parameters, own, strict=True):
            each.data = data


def compare(
    got: Results, reference: Callable[[], Results], layout: Layout, *, is_bf16: bool
) -> None:
    """`reference` computes from the model's weights as they then are."""
    wanted = reference()
    for name in sorted(wanted.keys() ^ got.keys()):
        raise Unsupported(f"only {'PyTorch' if name in wanted else 'its graph'} has {name}")
    for name in (name for name in wanted if got[name].numel() != wanted[name].numel()):
        raise Unsupported(f"its graph has {name} for other rows than PyTorch")
    sizes = {name: size_of(each) for name, each in wanted.items()}
    largest = max((size for name, size in sizes.items() if "gradient" in name), default=0)
    is_on_gpu = any(each.is_cuda for each in layout.parameters)
    tolerance, noise = BF16 if is_bf16 else TF32 if is_on_gpu else FP32

    def beyond(drifts: dict[str, float]) -> list[str]:
        # A gradient may be nothing but rounding, as that of a bias before batch norm is.
        floors = {name: noise * (largest if "gradient" in name else 1) for name in wanted}
        return [
            name
            for name, each in wanted.items()
            if not distance(got[name], each)
            <= tolerance * sizes[name] + floors[name] + DRIFTS * drifts.get(name, 0)
        ]

    if not beyond({}):
        return
    with weights_off_by(layout, noise):
        drifted = reference()
    for name in beyond({name: distance(each, wanted[name]) for name, each in drifted.items()}):
        share = distance(got[name], wanted[name]) / sizes[name] if sizes[name] else math.inf
        raise Unsupported(f"on a first slice, its graph misses {name} by {share:.2%}")
