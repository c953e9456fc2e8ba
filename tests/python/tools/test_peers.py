"""The benchmark's PyTorch peers compute what the operators do."""

import dataclasses

import pytest
from support import to_numpy, to_torch

from tilewright import _reference
from tilewright._bench import attention, decoder, mappings, peers, products, workloads

BUILT_IN = {one.id: one for name in ("cpu", "cuda") for one in workloads.load(None, name)[0]}
BUILT_IN = {name: one for name, one in BUILT_IN.items() if one.op != decoder.OP}
PRODUCTS = {
    name: BUILT_IN.pop(name)
    for name, one in list(BUILT_IN.items())
    if isinstance(one, products.Product)
}
ATTENTION = {
    name: BUILT_IN.pop(name) for name, one in list(BUILT_IN.items()) if one.op in attention.OPS
}
MAPPINGS = {
    name: BUILT_IN.pop(name) for name, one in list(BUILT_IN.items()) if one.op in mappings.OPS
}


@pytest.mark.parametrize(
    "name", [name for name, one in BUILT_IN.items() if not one.groups and peers.peer_of(one)]
)
def test_peer_agrees(name):
    listed = BUILT_IN[name]
    shape = (*[3] * (len(listed.shape) - 1), 256 if listed.op == "rope" else 512)
    workload = workloads.Workload(name, listed.op, shape, listed.dtype, listed.options)
    arrays = workload.tensors()
    tensors = {name: to_torch(array) for name, array in arrays.items()}
    theirs = peers.PEERS[workload.op](**tensors, **workload.options)
    for verdict in _reference.judge(workload.op, theirs, **arrays, **workload.options):
        assert verdict.passed, verdict


@pytest.mark.parametrize("name", [name for name, one in PRODUCTS.items() if peers.peer_of(one)])
def test_peer_of_a_product_agrees(name, device):
    product = dataclasses.replace(PRODUCTS[name], m=40, n=256, k=512)
    if device == "cpu" and getattr(product, "block", None):
        pytest.skip("PyTorch multiplies blocks only on a GPU")
    arrays = product.tensors()
    theirs = _reference.as_tuple(peers.peer_of(product)(**peers.arguments(arrays, device)))
    for verdict in product.check(arrays, list(map(to_numpy, theirs))):
        assert verdict.passed, verdict


@pytest.mark.parametrize("queries", [1, 7, 40])
def test_peer_of_attention_agrees(queries, device):
    workload = dataclasses.replace(ATTENTION["attn16-8x2k"], queries=queries, keys=40)
    arrays = workload.tensors()
    theirs = peers.peer_of(workload)(**peers.arguments(arrays, device))
    for verdict in workload.check(arrays, [to_numpy(theirs.transpose(1, 2).contiguous())]):
        assert verdict.passed, verdict


@pytest.mark.parametrize("name", MAPPINGS)
def test_peer_of_a_mapping_agrees(name):
    listed = MAPPINGS[name]
    shape, other = (
        sizes and tuple(min(size, 5) for size in sizes) for sizes in (listed.shape, listed.other)
    )
    mapping = dataclasses.replace(listed, shape=shape, other=other)
    arrays = mapping.tensors()
    theirs = peers.peer_of(mapping)(**peers.arguments(arrays, "cpu"), **mapping.options)
    for verdict in mapping.check(arrays, [to_numpy(theirs)]):
        assert verdict.passed, verdict
