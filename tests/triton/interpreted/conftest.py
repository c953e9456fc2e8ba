import collections

import numpy as np
import pytest
from triton.runtime.interpreter import InterpreterBuilder

from tilewright._triton.standalone import launch


@pytest.fixture
def loaded(monkeypatch):
    """Fails an access outside a call's arrays, and counts the elements loaded, by shape."""
    assert launch.IS_INTERPRETED, "these tests need TRITON_INTERPRET=1"
    arrays, counts = {}, collections.Counter()
    plain_host, plain_empty = launch.HostTensor, launch._empty

    def host(array):
        arrays[array.ctypes.data] = array
        return plain_host(array)

    def empty(like, dtype, shape):
        array = plain_empty(like, dtype, shape)
        array.reshape(-1).view(np.uint8)[:] = 0x7B  # So that an unwritten element is wrong.
        return array

    def watch(name, mask_at):
        plain = getattr(InterpreterBuilder, name)

        def access(builder, pointers, *rest):
            addresses = pointers.data[np.broadcast_to(rest[mask_at].data, pointers.data.shape) != 0]
            if addresses.size:
                [array] = [
                    array
                    for start, array in arrays.items()
                    if start <= addresses.min() and addresses.max() < start + array.nbytes
                ]
                counts[array.shape] += addresses.size * ("load" in name)
            return plain(builder, pointers, *rest)

        monkeypatch.setattr(InterpreterBuilder, name, access)

    monkeypatch.setattr(launch, "HostTensor", host)
    monkeypatch.setattr(launch, "_empty", empty)
    watch("create_masked_load", 0)
    watch("create_masked_store", 1)
    return counts
