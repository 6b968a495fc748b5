"""A Trainer's evaluation during training, as a job's evaluate= and score=."""

import json
import numbers
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, IterableDataset
from transformers import EvalPrediction
from transformers.trainer_utils import denumpify_detensorize

from tally._data import fetch
from tally._errors import Warnings
from tally._outputs import Rows, join

PADDING = -100

Path = tuple[str | int, ...]  # To a tensor, through dicts and tuples.


class Collated(list[tuple[str, int, Any]]):
    """Batches, each with the prefix of its data set's figures, and its size."""


def prefixes_of(trainer: Any) -> dict[str, str | None]:
    """What the figures of each set for evaluation begin with, and its name if it has one."""
    sets = trainer.eval_dataset
    return {f"{name}_": name for name in sets} if isinstance(sets, dict) else {"": None}


class Evaluation:
    """The examples of all the Trainer's sets for evaluation, in a row, and what to do with them.

    A slice stands for those of the Trainer's batches that begin in it, which may be none.
    """

    def __init__(self, trainer: Any, ignore_keys: list[str] | None) -> None:
        self._trainer, self._ignore_keys = trainer, ignore_keys
        self._warn = Warnings()
        self._sets: dict[str, Any] = {}
        self._collators: dict[str, Any] = {}
        self._places: list[tuple[str, int]] = []
        self._batches: dict[int, list[int]] = {}  # Their indices, by the place of the first.
        for prefix, name in prefixes_of(trainer).items():
            loader = trainer.get_eval_dataloader(name)
            examples, batches = loader.dataset, loader.batch_sampler
            if isinstance(examples, IterableDataset):
                examples = list(iter(examples))
                batches = BatchSampler(range(len(examples)), loader.batch_size, loader.drop_last)
            self._sets[prefix], self._collators[prefix] = examples, loader.collate_fn
            for indices in batches:
                self._batches[len(self._places)] = indices
                self._places += [(prefix, index) for index in indices]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: int) -> Any:
        prefix, index = self._places[place]
        return self._sets[prefix][index]

    def __getitems__(self, places: list[int]) -> Collated:
        batches = Collated()
        for place in places:
            if indices := self._batches.get(place):
                prefix, _ = self._places[place]
                batch = self._collators[prefix](fetch(self._sets[prefix], indices))
                batches.append((prefix, len(indices), batch))
        return batches

    def measure(self, batches: Collated) -> dict[str, Any]:
        """Each tensor is named by its path, since the lane that scores may have seen no batch."""
        rows: dict[str, list[Rows]] = defaultdict(list)
        losses = []
        for prefix, size, batch in batches:
            found = self._predict(batch, size)
            for path, tensor in flatten(found, (prefix,)):
                rows[json.dumps(path)].append(tensor)
            losses += [found["losses"]] if "losses" in found else []
        outputs: dict[str, Any] = {name: join(each) for name, each in rows.items()}
        if losses:
            outputs |= {"loss": torch.cat(losses).double().mean(), "weight": sum(map(len, losses))}
        return outputs

    def _predict(self, batch: Any, size: int) -> dict[str, Any]:
        """Arguments of EvalPrediction."""
        trainer, args = self._trainer, self._trainer.args
        loss_only = trainer.compute_metrics is None or args.prediction_loss_only
        loss, logits, labels = trainer.prediction_step(
            trainer.model, batch, loss_only, ignore_keys=self._ignore_keys
        )
        found = {} if loss is None else {"losses": loss.repeat(size)}
        if logits is None or labels is None:
            return found
        if trainer.preprocess_logits_for_metrics is not None:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
        if "inputs" in args.include_for_metrics:
            found["inputs"] = batch[getattr(trainer.model, "main_input_name", "input_ids")]
        return found | {"predictions": logits, "label_ids": labels}

    def score(self, outputs: dict[str, Any]) -> dict[str, float]:
        """The figures, without the "eval_" that Trainer puts before them."""
        arrays = {tuple(json.loads(name)): as_array(rows) for name, rows in outputs.items()}
        figures = {}
        for prefix, found in (unflatten(arrays) if arrays else {}).items():
            for name, value in self._compute_metrics(found).items():
                if isinstance(value, numbers.Real):
                    figures[prefix + name.removeprefix(f"eval_{prefix}")] = float(value)
                else:
                    self._warn(f"'{name}' of compute_metrics is no single number, and is left out")
            if prefix and "losses" in found:
                figures[f"{prefix}loss"] = float(found["losses"].mean())
        figures.pop("loss", None)  # Trainer puts the model's own in its place.
        return figures

    def _compute_metrics(self, found: dict[str, Any]) -> dict[str, Any]:
        if "predictions" not in found:
            return {}
        if "loss" not in self._trainer.args.include_for_metrics:
            found = found | {"losses": None}
        return dict(denumpify_detensorize(self._trainer.compute_metrics(EvalPrediction(**found))))


def flatten(value: Any, path: Path) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten(each, (*path, key))
    elif value is not None:
        yield path, torch.atleast_1d(torch.as_tensor(value))  # type: ignore[no-untyped-call]


def unflatten(leaves: dict[Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    members = {
        key: unflatten({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(members.values()) if all(type(key) is int for key in members) else members


def as_array(rows: Rows) -> Any:
    if isinstance(rows, list):
        rows = pad_sequence(rows, batch_first=True, padding_value=PADDING)
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()
