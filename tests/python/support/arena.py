"""One buffer of garbage that holds all of a call's tensors, so that any stray write shows."""

import dataclasses

import numpy as np
import torch
from support import GARBAGE, GUARD


@dataclasses.dataclass(frozen=True)
class View:
    """The offset and the strides are in bytes."""

    offset: int
    shape: tuple
    strides: tuple
    dtype: np.dtype
    writable: bool = True

    def end(self):
        steps = zip(self.shape, self.strides, strict=True)
        reach = sum(max(size - 1, 0) * max(stride, 0) for size, stride in steps)
        return self.offset + reach + self.dtype.itemsize

    def of(self, memory):
        if isinstance(memory, np.ndarray):
            array = np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
            array.flags.writeable = self.writable
            return array
        size = self.dtype.itemsize
        elements = memory.view(getattr(torch, self.dtype.name))
        strides = [stride // size for stride in self.strides]
        return elements.as_strided(self.shape, strides, self.offset // size)


class Arena:
    """`home` is "numpy" or a device of PyTorch, which has no negative strides or odd addresses."""

    def __init__(self, home, random):
        self.home, self.random = home, random
        self.size, self.contents = GUARD, []

    def chance(self, share):
        return self.random.random() < share

    def reserve(self, shape, dtype, repeated=()):
        """Returns a view with its axes in any order, with gaps, reversed or misaligned."""
        rank, step, is_numpy = len(shape), dtype.itemsize, self.home == "numpy"
        offset, strides, gaps = self.size, [0] * rank, 2
        if self.chance(0.5):
            offset += int(self.random.integers(16)) * (1 if is_numpy and self.chance(0.3) else step)
        order = self.random.permutation(rank) if self.chance(0.4) else reversed(range(rank))
        for axis in order:
            if axis in repeated:
                continue
            if gaps and self.chance(0.25):
                step, gaps = step * 2 if self.chance(0.5) else step + dtype.itemsize, gaps - 1
            strides[axis], size = step, max(shape[axis], 1)
            if is_numpy and self.chance(0.15):
                offset, strides[axis] = offset + (size - 1) * step, -step
            step *= size
        return self.cover(View(offset, tuple(shape), tuple(strides), dtype))

    def cover(self, view):
        self.size = max(self.size, (view.end() // GUARD + 2) * GUARD)
        return view

    def store(self, array):
        """Keeps the axes along which the array is broadcast."""
        repeated = [axis for axis, stride in enumerate(array.strides) if stride == 0 and array.size]
        view = self.reserve(array.shape, array.dtype, repeated)
        self.contents.append((view, array))
        return view

    def image(self):
        memory = np.full(self.size, GARBAGE, np.uint8)
        for view, array in self.contents:
            view.of(memory)[...] = array
        return memory

    def memory(self):
        image = self.image()
        return image if self.home == "numpy" else torch.from_numpy(image).to(self.home)
