"""Loads slices of a data set, in the lane itself or ahead of it."""

import copy
import ctypes
import hashlib
import multiprocessing
import pickle
import signal
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from tally import _random
from tally._errors import UsageError
from tally._sampler import Sampler
from tally._sketch import outline, sketch
from tally._stream import Stream

SAMPLED = 16
ENDLESS = 2**39  # The one epoch of a stream without a length. See kEndlessExamples.
PR_SET_PDEATHSIG = 1

Collate = Callable[[list[Any]], Any]


class Slice(NamedTuple):
    purpose: str  # "train" or "evaluate".
    seed: int
    examples: tuple[int, ...]  # Their indices; for a sampler or a stream, their positions.

    @classmethod
    def parse(cls, purpose: str, words: list[str]) -> "Slice":
        return cls(purpose, int(words[0]), tuple(map(int, words[1:])))


class Data:
    def __init__(
        self,
        train: Any,
        evaluation: Any,
        collate: Collate | None,
        *,
        sampler: Any = None,
        shuffle: bool | None = None,
        steps: int | None = None,
        global_batch: int = 1,
    ) -> None:
        self._sets: dict[str, Any] = {}  # By purpose. Each is a Stream, or can be indexed.
        self._add("train", train, global_batch)
        is_stream = isinstance(train, IterableDataset)
        if evaluation is not None:
            # A stream may keep its place in an attribute.
            own = copy.copy(train) if is_stream and evaluation is train else evaluation
            self._add("evaluate", own, global_batch)

        self.by_position = is_stream or sampler is not None
        self.shuffle = not self.by_position if shuffle is None else bool(shuffle)
        self.has_epochs = size_of(self._sets["train"]) != ENDLESS
        if is_stream and (sampler is not None or self.shuffle):
            raise UsageError(
                "an IterableDataset gives its examples in an order of its own; remove "
                + ("sampler=" if sampler is not None else "shuffle=True, and shuffle in __iter__")
            )
        if sampler is not None and self.shuffle:
            raise UsageError("the sampler decides the order of examples; remove shuffle=True")
        if not self.has_epochs and steps is None:
            raise UsageError(
                f"the data set {type(train).__name__} has no length, and so no epochs; give the "
                "job steps=, or the data set a __len__"
            )
        self._sampler = None if sampler is None else Sampler(sampler, len(train), _random.job_seed)
        self._collate = collate
        self._pools: dict[str, ProcessPoolExecutor] = {}  # By purpose.
        self._ahead: dict[Slice, Future[bytes]] = {}
        self._room = 0
        self._latest: Slice | None = None  # That was taken for training.

    def _add(self, purpose: str, examples: Any, global_batch: int) -> None:
        if isinstance(examples, IterableDataset):
            examples = Stream(examples, _random.job_seed, global_batch)
            if purpose == "evaluate" and examples.length is None:
                examples.count()
        elif isinstance(examples, DataLoader) or not all(
            hasattr(examples, method) for method in ("__getitem__", "__len__")
        ):
            raise UsageError(
                f"a job cannot pick examples from a {type(examples).__name__}; give it a data set "
                "that has a length and can be indexed, or an IterableDataset"
            )
        if size_of(examples) == 0:
            raise UsageError("a data set is empty; check where its files are")
        self._sets[purpose] = examples

    def size(self, purpose: str) -> int:
        """Of an epoch, or of an evaluation."""
        if purpose == "train" and self._sampler is not None:
            return self._sampler.length
        return size_of(self._sets.get(purpose, ()))

    def fingerprint(self) -> str:
        order = self._sampler.fingerprint() if self._sampler else b""
        digest = hashlib.sha256(order)
        for examples in self._indexed():
            for index in range(0, len(examples), -(-len(examples) // SAMPLED)):
                outlines = []
                for _ in range(2):
                    _random.reseed(index)
                    outlines.append(outline(examples[index]))
                if outlines[0] != outlines[1]:
                    # The worker finds that out too, and says so.
                    return "unrepeatable" + order.hex()
                digest.update(outlines[0].encode(errors="replace"))
        return digest.hexdigest()

    def sketch(self) -> list[float]:
        return sketch(self._indexed())

    def _indexed(self) -> list[Any]:
        return [each.head if isinstance(each, Stream) else each for each in self._sets.values()]

    def start_loaders(self, count: int) -> None:
        """A stream gets one to itself, since each would have to read all of it."""
        if count == 0:
            return
        shared = None
        for purpose, examples in self._sets.items():
            if isinstance(examples, Stream):
                self._pools[purpose] = self._fork(1)
            else:
                self._pools[purpose] = shared = shared or self._fork(count)
        self._room = max(32, 8 + 4 * count)  # More than the worker tells it ahead.

    def _fork(self, count: int) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, context, _become_loader, (self,))
        pool.submit(int).result()  # It forks them all at the first call.
        return pool

    def stop_loaders(self) -> None:
        self._ahead.clear()
        while self._pools:
            self._pools.popitem()[1].shutdown(cancel_futures=True)

    def expect(self, wanted: Slice) -> None:
        if not self._pools or wanted in self._ahead:
            return
        if len(self._ahead) == self._room:  # The oldest have gone to other workers.
            self._ahead.pop(next(iter(self._ahead))).cancel()
        self._ahead[wanted] = self._submit(wanted)

    def take(self, wanted: Slice) -> Any:
        if wanted.purpose == "train":
            self._latest = wanted
        loading = self._ahead.pop(wanted, None)
        if loading is None and self._pools and isinstance(self._sets[wanted.purpose], Stream):
            loading = self._submit(wanted)
        return pickle.loads(loading.result()) if loading else self.load(self._sampled(wanted))

    def keep_latest(self) -> None:
        """The latest training slice will come again in an audit, many steps later."""
        if self._latest is None or not isinstance(self._sets["train"], Stream):
            return
        if self._pools:
            self._pools["train"].submit(_keep, self._latest).result()
        else:
            self.keep(self._latest)

    def _submit(self, wanted: Slice) -> Future[bytes]:
        return self._pools[wanted.purpose].submit(_load_pickled, self._sampled(wanted))

    def _sampled(self, wanted: Slice) -> Slice:
        if self._sampler is None or wanted.purpose != "train":
            return wanted
        return wanted._replace(examples=self._sampler.indices(wanted.examples))

    def keep(self, wanted: Slice) -> None:
        self._sets[wanted.purpose].keep(wanted.examples)

    def load(self, wanted: Slice) -> Any:
        """The result depends on the slice alone, whichever process this is."""
        examples = self._sets[wanted.purpose]
        if type(examples) is TensorDataset and self._collate is None:
            rows = torch.frombuffer(array("q", wanted.examples), dtype=torch.int64)
            return [
                (tensor.index_select(0, rows) if tensor.is_cpu else tensor[rows]).contiguous()
                for tensor in examples.tensors
            ]
        _random.reseed(wanted.seed + 1)
        if isinstance(examples, Stream):
            items = examples.read(wanted.examples)
            if self._collate is not None:  # It may change them, and they may be needed again.
                items = copied(items)
        else:
            items = fetch(examples, wanted.examples)
        return (self._collate or default_collate)(items)


def fetch(dataset: Any, indices: Iterable[int]) -> list[Any]:
    """As a data loader does."""
    if at_once := getattr(dataset, "__getitems__", None):
        return at_once(list(indices))  # type: ignore[no-any-return]
    return [dataset[index] for index in indices]


def size_of(examples: Any) -> int:
    if isinstance(examples, Stream):
        return ENDLESS if examples.length is None else examples.length
    return len(examples)


def copied(example: Any) -> Any:
    """Of a tensor that is a view, deepcopy would copy the whole of its storage."""
    if isinstance(example, Tensor):
        return example.clone()
    if type(example) in (list, tuple):
        return type(example)(map(copied, example))
    if type(example) is dict:
        return {key: copied(value) for key, value in example.items()}
    return copy.deepcopy(example)


_loaders_data: Data


def _become_loader(data: Data) -> None:
    global _loaders_data
    _loaders_data = data
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)


def _load_pickled(wanted: Slice) -> bytes:
    # Returned as they are, tensors would pass through /dev/shm, of which a pod has 64 MiB.
    return pickle.dumps(_loaders_data.load(wanted))


def _keep(wanted: Slice) -> None:
    _loaders_data.keep(wanted)
