"""The benchmark's PyTorch peers compute what the operators do."""

import pytest
from support import to_torch

from tilewright import _reference
from tilewright._bench import peers, workloads

BUILT_IN = {one.id: one for name in ("cpu", "cuda") for one in workloads.load(None, name)[0]}


@pytest.mark.parametrize("name", [name for name, one in BUILT_IN.items() if not one.groups])
def test_peer_agrees(name):
    listed = BUILT_IN[name]
    shape = (*[3] * (len(listed.shape) - 1), 512)
    workload = workloads.Workload(name, listed.op, shape, listed.dtype, listed.options)
    arrays = workload.tensors()
    tensors = {name: to_torch(array) for name, array in arrays.items()}
    theirs = peers.PEERS[workload.op](**tensors, **workload.options)
    for verdict in _reference.judge(workload.op, theirs, **arrays, **workload.options):
        assert verdict.passed, verdict
