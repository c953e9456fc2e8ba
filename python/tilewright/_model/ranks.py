"""What the ranks of a model tell each other, through `torch.distributed`."""

import contextlib
import itertools
import re
import socket
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tilewright._core import ArgumentError, DeviceError
from tilewright._model.checkpoint import Checkpoint
from tilewright._model.share import Share

_Value = TypeVar("_Value")


class Ranks:
    """The processes that run one model. All must call the same methods in the same order."""

    share: Share
    """Is set once the config is known."""

    def __init__(self, group: Any, device: str) -> None:
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                "load_model: group must be a torch.distributed.ProcessGroup that this process is "
                f"in, got {type(group).__name__}"
            )
        if device == "cpu" and dist.get_backend(group) == "nccl":
            raise ArgumentError("load_model: NCCL connects only GPUs. Use Gloo, or device='cuda'")
        self._group, self._device = group, device
        self.rank, self.count = dist.get_rank(group), dist.get_world_size(group)
        self._turn = threading.RLock()
        self._known_to_all: Exception | None = None
        self._loss: str | None = None
        self._model = ""
        self._model = self.gathered("loads a model", uuid.uuid4().hex)[0]

    @contextlib.contextmanager
    def _sending(self, stream: int = 0) -> Iterator[None]:
        if self._loss is not None:
            raise DeviceError(self._loss)
        try:
            with contextlib.ExitStack() as stack:
                if self._device != "cpu":
                    stack.enter_context(torch.cuda.device(self._device))
                if stream:
                    stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream)))  # type: ignore[no-untyped-call]
                yield
        except RuntimeError as error:
            cause = re.sub(r"^\[\S+\] ", "", str(error)).partition("\n")[0].partition(". ")[0]
            self._loss = (
                f"rank {self.rank} of {self.count} has lost the others, as one has ended or can't "
                f"be reached: {cause}"
            )
            raise DeviceError(self._loss) from error

    # The decoder calls these three. include/tilewright/model.h describes them.

    def gather(self, matrix: Tensor, edges: Sequence[int], stream: int) -> None:
        unit = matrix.shape[1] // edges[-1]
        widths = [(end - first) * unit for first, end in itertools.pairwise(edges)]
        parts = matrix.split_with_sizes(widths, 1)
        with self._sending(stream):
            # A collective takes parts of one size.
            own, *all_parts = matrix.new_empty(1 + self.count, len(matrix), max(widths))
            own[:, : widths[self.rank]] = parts[self.rank]
            dist.all_gather(all_parts, own, self._group)
            torch.cat(
                [one[:, :size] for one, size in zip(all_parts, widths, strict=True)], 1, out=matrix
            )

    def merge(self, matrix: Tensor, stream: int) -> None:
        with self._sending(stream):
            dist.all_reduce(matrix, group=self._group)

    def agree(self, fingerprint: int, value: int) -> int:
        found = self.gathered("runs a step", (fingerprint, value))
        if (other := _first_that_differs([one for one, _ in found])) is not None:
            raise self._common(
                f"ranks 0 and {other} have different steps to run. All ranks must make the same "
                "calls, and read a stream equally far"
            )
        return min(one for _, one in found)

    def _common(self, problem: str) -> Exception:
        """Return an error that every rank raises now."""
        self._known_to_all = ArgumentError(problem)
        return self._known_to_all

    def _exchanged(self, doing: str | None, value: object) -> list[Any]:
        found: list[Any] = [None] * self.count
        with self._sending():
            dist.all_gather_object(found, (self._model, doing, value), self._group)
        return found

    def gathered(self, doing: str, value: _Value) -> list[_Value]:
        """Return every rank's value, or raise if one has failed or is doing something else."""
        with self.turn():
            found = self._exchanged(doing, value)
        for rank, (_, work, problem) in enumerate(found):
            if work is None:
                raise self._common(f"rank {rank} failed: {problem}")
        if (other := _first_that_differs([model for model, *_ in found])) is not None:
            raise self._common(f"ranks 0 and {other} are calling different models")
        if (other := _first_that_differs([one for _, one, _ in found])) is not None:
            raise self._common(
                f"rank 0 {found[0][1]} while rank {other} {found[other][1]}. All ranks must make "
                "the same calls"
            )
        return [one for *_, one in found]

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Refuse a second thread, as two wouldn't take their turns in one order on all ranks."""
        if not self._turn.acquire(blocking=False):
            raise ArgumentError("a model with ranks serves one thread at a time")
        try:
            yield
        finally:
            self._turn.release()

    @contextlib.contextmanager
    def together(self, doing: str) -> Iterator[None]:
        """Let work fail on all ranks if it fails on one."""
        with self.turn():
            try:
                yield
            except Exception as error:
                if error is not self._known_to_all and self._loss is None:
                    self._exchanged(None, str(error))
                raise
            self.gathered(doing, None)

    def check_same(self, op: str, values: Mapping[str, object]) -> None:
        """Raise unless all ranks have these values."""
        self._compare(op, self.gathered(f"is in {op}", values))

    def _compare(self, op: str, found: Sequence[Mapping[str, object]]) -> None:
        for name in dict.fromkeys(itertools.chain(*found)):
            if (other := _first_that_differs([one.get(name) for one in found])) is not None:
                raise self._common(
                    f"{op}: ranks 0 and {other} differ in {name}, which must be the same on all"
                )

    def check_same_weights(self, checkpoint: Checkpoint) -> None:
        """Where ranks have different copies of the files, those that share a copy hash it."""
        copy = socket.gethostname(), checkpoint.identity
        copies = self.gathered("opens the weights", copy)
        if len(set(copies)) == 1:
            return
        turn, sharers = copies[: self.rank].count(copy), copies.count(copy)
        names = sorted(checkpoint.unread)[turn::sharers]
        own = {f"the weights of {name}": checkpoint.digest(name) for name in names}
        by_copy: dict[object, dict[str, str]] = {one: {} for one in copies}
        for one, digests in zip(copies, self.gathered("hashes the weights", own), strict=True):
            by_copy[one] |= digests
        self._compare("load_model", [by_copy[one] for one in copies])


def _first_that_differs(values: Sequence[object]) -> int | None:
    return next((rank for rank, value in enumerate(values) if value != values[0]), None)
