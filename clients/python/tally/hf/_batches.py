"""Takes a Trainer's data loader apart, so that each of its batches becomes a slice."""

import math
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

from torch.utils.data import BatchSampler, IterableDataset

from tally._data import fetch
from tally._epoch import length_of
from tally._errors import UsageError


class Batches:
    """A step is `accumulated` batches, or at the end of an epoch those that are left."""

    def __init__(self, loader: Any, args: Any) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.accumulated: int = args.gradient_accumulation_steps
        self.sampler: Any = None
        if isinstance(self.dataset, IterableDataset):
            self.size, examples = loader.batch_size, length_of(self.dataset)
        else:
            self.size = self._follow(loader.batch_sampler)
            examples = length_of(self.sampler)
        if not self.size or examples == 0:
            raise UsageError(
                "the training data has no batch; check the data set, and dataloader_drop_last"
            )
        self.has_epochs = examples is not None
        # Trainer takes a stream without a length for one epoch.
        self._per_epoch = (
            math.ceil(examples / self.size) if examples else args.max_steps * self.accumulated
        )
        self.steps_per_epoch: int = math.ceil(self._per_epoch / self.accumulated)
        self.steps: int = (
            args.max_steps
            if args.max_steps > 0
            else math.ceil(args.num_train_epochs * self.steps_per_epoch)
        )

    def _follow(self, batches: Any) -> int:
        """Takes over the order of examples. Returns the size of a batch."""
        if type(batches) is not BatchSampler:
            raise UsageError(
                f"the data loader's batch_sampler is a {type(batches).__name__}, but tally cuts "
                "the batches itself; give the loader a sampler and a batch_size"
            )
        self.sampler, whole = batches.sampler, len(batches) * batches.batch_size
        if self.accumulated > 1 and whole > len(self.sampler):
            self.sampler = WholeBatches(batches, gap=len(self.dataset))
            self.dataset = WithGap(self.dataset)
        elif whole < len(self.sampler):
            self.sampler = WholeBatches(batches, gap=0)
        return batches.batch_size

    def epochs_after(self, steps: int) -> float:
        epochs, rest = divmod(steps, self.steps_per_epoch)
        return float(epochs + rest * self.accumulated / self._per_epoch)

    def in_step(self, step: int) -> int:
        before = step % self.steps_per_epoch * self.accumulated
        return int(min(self.accumulated, self._per_epoch - before))

    def sample(self) -> Any:
        """A batch of the first examples."""
        if self.sampler is None:
            return self.collate(list(islice(self.dataset, self.size)))
        return self.collate(fetch(self.dataset, range(min(self.size, len(self.dataset)))))


class WithGap:
    """A data set with one more index, which stands for no example."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._gap = dataset, len(dataset)

    def __len__(self) -> int:
        return self._gap + 1

    def __getitem__(self, index: int) -> Any:
        return None if index == self._gap else self._dataset[index]

    def __getitems__(self, indices: list[int]) -> list[Any]:
        return fetch(self._dataset, (index for index in indices if index != self._gap))


class WholeBatches:
    """Leaves out a short last batch if the loader does, and otherwise fills it up with gaps.

    A job would cut a short step into even slices, and its drop_last would leave all of it out.
    """

    def __init__(self, batches: BatchSampler, gap: int) -> None:
        self._sampler, self._gap = batches.sampler, gap
        self._length = len(batches) * batches.batch_size
        self.generator = getattr(self._sampler, "generator", None)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return islice(chain(self._sampler, repeat(self._gap)), self._length)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
