"""Which of a model's embeddings are tables on the servers."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn, optim

from tally import _random
from tally._embeddings.module import Embedding
from tally._embeddings.optimizer import RowWiseAdagrad
from tally._errors import UsageError
from tally._optimizer import GroupSchedule, Optimizers
from tally._vectors.host import has_views

MOST_TABLES = 256
MOST_FEATURES = 1 << 16
ONLY_FOR_ROWS = (optim.SparseAdam, RowWiseAdagrad)


@dataclass(eq=False)
class Table:
    name: str
    weight: nn.Parameter
    module: nn.Module
    group: int  # Among all the optimizers' groups, from 0.
    optimizer: optim.Optimizer

    @property
    def rows(self) -> int:
        """0 if it has no bounds."""
        return 0 if isinstance(self.module, Embedding) else len(self.weight)

    @property
    def features(self) -> int:
        return self.weight.shape[1]

    def describe(self) -> dict[str, Any]:
        """An EmbeddingTable of proto/plan.proto."""
        shared = {"name": self.name, "features": self.features, "group": self.group + 1}
        if not isinstance(module := self.module, Embedding):
            return shared | {"rows": self.rows}
        return shared | {
            "seed": _random.job_seed,
            "deviation": module.deviation,
            "min_count": module.min_count,
            "expire_after_steps": module.expire_after_steps or 0,
        }


def find_tables(
    model: nn.Module, optimizers: Optimizers, schedules: list[GroupSchedule], obstacle: str
) -> list[Table]:
    """A sparse embedding that cannot be a table stays one dense tensor, if its optimizer can do so.

    Args:
        obstacle: Why this job can have no tables, if so.
    """
    groups = {
        id(each): number
        for number, group in enumerate(optimizers.param_groups)
        for each in group["params"]
    }
    holders = defaultdict(list)
    for module in model.modules():
        for each in module.parameters(recurse=False):
            holders[id(each)].append(module)

    tables: list[Table] = []
    for name, weight in model.named_parameters():
        modules, group = holders[id(weight)], groups.get(id(weight))
        is_unbounded = isinstance(modules[0], Embedding)
        if group is None or not weight.requires_grad:
            if is_unbounded:
                raise UsageError(f"'{name}' would never get a row; give it to an optimizer")
            continue
        table = Table(name, weight, modules[0], group, optimizers.owners[group])
        kind = type(table.optimizer).__name__
        needs_rows = is_unbounded or isinstance(table.optimizer, ONLY_FOR_ROWS)
        if not is_unbounded and not any(is_sparse(each, weight) for each in modules):
            if needs_rows:
                raise UsageError(
                    f"{kind} does not support dense gradients, and '{name}' has one; give it "
                    "another optimizer, in a list with this one"
                )
            continue
        cause = obstacle or why_not(table, modules, schedules[group])
        if not cause and len(tables) == MOST_TABLES:
            cause = f"the model passes the limit of {MOST_TABLES} tables"
        if not cause:
            tables.append(table)
        elif needs_rows:
            raise UsageError(f"'{name}' must travel by row, but {cause}; change that")
        elif isinstance(table.optimizer, optim.SGD | optim.Adagrad):  # PyTorch refuses others.
            note = f"note: '{name}' travels whole in every step, and not by row, since {cause}"
            print(note, file=sys.stderr, flush=True)
    return tables


def is_sparse(module: nn.Module, weight: nn.Parameter) -> bool:
    is_embedding = isinstance(module, nn.Embedding | nn.EmbeddingBag)
    return is_embedding and bool(module.sparse) and module._parameters.get("weight") is weight


def why_not(table: Table, holders: list[nn.Module], schedule: GroupSchedule) -> str:
    weight = table.weight
    if not isinstance(table.optimizer, (optim.SGD, optim.Adagrad, *ONLY_FOR_ROWS)):
        return (
            f"{type(table.optimizer).__name__} does not support sparse gradients, as SGD, Adagrad, "
            "SparseAdam and tally.RowWiseAdagrad do"
        )
    for setting in ("momentum", "weight_decay"):
        if any(schedule.get(setting, [])):
            return f"its {setting} changes every row in every step"
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return "it has a hook on its gradient"
    if isinstance(table.module, Embedding):
        return "" if len(holders) == 1 else "two modules hold it"
    if not all(is_sparse(each, weight) for each in holders):
        return "another layer is tied to it"
    if any(each.max_norm is not None for each in holders):
        return "it has a max_norm"
    is_plain = type(weight) is nn.Parameter and weight.dtype == torch.float32
    if not (is_plain and weight.is_contiguous() and weight.numel()) or has_views(weight):
        return "it is not a plain float32 parameter, or the script keeps a view of it"
    return f"it has over {MOST_FEATURES:,} features" if table.features > MOST_FEATURES else ""
