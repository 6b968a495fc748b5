"""Reads an iterable data set by position."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from tally._epoch import TO_REPEAT, Epoch, length_of
from tally._errors import UsageError, Warnings
from tally._sketch import outline

HEAD = 16  # The examples that stand for all.
# Slices come out of order, so it holds the examples of the latest steps: this many at first, and
# more once that has proved too few.
FEWEST_STEPS = 3
MOST_STEPS = 16
MANY = 1_000_000


class Stream:
    """Positions are counted through all passes. To go back far, it reads a pass from its start."""

    def __init__(self, examples: Any, seed: int, global_batch: int) -> None:
        self.length = length_of(examples)  # Of every pass, if it says.
        self._examples, self._seed, self._batch = examples, seed, global_batch
        self._name = f"the data set {type(examples).__name__}"
        self._starts = [0]  # Without a length: of the passes, as far as they have been read.
        self._open: Epoch | None = None
        self._next = 0  # The start of a pass, unless one is open.
        self._recent: OrderedDict[int, Any] = OrderedDict()
        self._room = FEWEST_STEPS * global_batch
        self._kept: dict[int, Any] = {}
        self._has_ended = False

    @cached_property
    def head(self) -> list[Any]:
        """Its first examples. Ask before any `read`: it may bear only one pass at a time."""
        head = self._read_head()
        if not head:
            raise UsageError("a data set is empty; check where its files are")
        self._check_head(head)
        return head

    def count(self) -> None:
        """Finds the length of its first pass, and holds it to that."""
        length = 0
        with Epoch(self._examples, self._seed, 0).reading() as items:
            for length, _ in enumerate(items, 1):
                if length == MANY:
                    Warnings()(
                        f"{self._name} is still being counted, after {MANY:,} examples; one for "
                        "evaluation must end, and with __len__ it need not be counted"
                    )
        self.length = length

    def read(self, positions: Sequence[int]) -> list[Any]:
        """They lie within one step."""
        found = {
            position: held[position]
            for held in (self._kept, self._recent)
            for position in positions
            if position in held
        }
        if missing := set(positions) - found.keys():
            self._seek(min(missing))
            self._read_to(max(missing) + 1)
            found |= {position: self._recent[position] for position in missing}
        return [found[position] for position in positions]

    def keep(self, positions: Sequence[int]) -> None:
        """Holds these examples until the next call, however far it reads on."""
        self._kept = dict(zip(positions, self.read(positions), strict=True))

    def _pass_of(self, position: int) -> tuple[int, int]:
        """Its number and its start; or those of the last pass that is known to come before."""
        if self.length:
            return position // self.length, position - position % self.length
        number = bisect_right(self._starts, position) - 1
        return number, self._starts[number]

    def _seek(self, position: int) -> None:
        _, start = self._pass_of(position)
        behind = self._next - position
        if 0 < behind <= MOST_STEPS * self._batch:
            self._room = max(self._room, behind + self._batch)
        if behind > 0 or start - self._next > self._room:
            self._go_to_pass(start)

    def _go_to_pass(self, start: int) -> None:
        self._open, self._next = None, start
        self._recent.clear()

    def _read_to(self, end: int) -> None:
        try:
            while self._next < end:
                self._read_within_pass(end)
        except BaseException:
            self._go_to_pass(0)  # A generator that has raised would seem to have ended.
            raise

    def _read_within_pass(self, end: int) -> None:
        # An open pass may have given its last example, and not yet have shown that.
        number, start = self._pass_of(self._next if self._open is None else self._next - 1)
        if self._open is None:
            self._open = Epoch(self._examples, self._seed, number)
        last = start + self.length if self.length else None
        end = min(end, last or end)
        with self._open.reading() as items:
            self._take(islice(items, end - self._next))
            if self._next == end != last:
                return
            has_more = self._next == last and any(True for _ in items)
        self._open = None
        self._end_pass(number, self._next - start, has_more=has_more)

    def _take(self, examples: Iterator[Any]) -> None:
        for example in examples:
            self._recent[self._next] = example
            self._next += 1
            if len(self._recent) > self._room:
                self._recent.popitem(last=False)

    def _end_pass(self, number: int, count: int, *, has_more: bool) -> None:
        if self.length and (has_more or count != self.length):
            raise UsageError(
                f"{self._name} has the length {self.length}, but yields "
                f"{'more' if has_more else count} examples in epoch {number}; correct its __len__, "
                "or remove that and give the job steps="
            )
        if count == 0:
            raise UsageError(f"{self._name} yields nothing in pass {number}; {TO_REPEAT}")
        if not self.length and number + 1 == len(self._starts):
            self._starts.append(self._next)
        if self._pass_of(self._next) != (number + 1, self._next):
            raise UsageError(f"{self._name} has two lengths for one pass; {TO_REPEAT}")
        if not self._has_ended:  # What it does at its end may change the next pass.
            self._check_head(self.head)
            self._has_ended = True

    def _read_head(self) -> list[Any]:
        with Epoch(self._examples, self._seed, 0).reading() as items:
            return list(islice(items, HEAD))

    def _check_head(self, head: list[Any]) -> None:
        if outline(self._read_head()) != outline(head):
            raise UsageError(
                f"{self._name} yields other examples when it is read again; {TO_REPEAT}"
            )
