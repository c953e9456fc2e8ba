"""A tensor whose bytes aren't its values is refused, wherever it is passed."""

import warnings

import numpy as np
import pytest
import torch
from support import as_tuple, assert_same_bits, refused, to_torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from valid_calls import MatrixCalls

import tilewright as tw
from tilewright._arrays import as_words
from tilewright._ops import OPERATORS


def second_of_two(tensor):
    """So that the address is an offset from null, and not null itself."""
    return torch.stack([tensor, tensor])[1]


def wrapped(tensor):
    return torch.Tensor._make_wrapper_subclass(
        Wrapper,
        tensor.shape,
        tensor.stride(),
        storage_offset=64,
        dtype=tensor.dtype,
        device=tensor.device,
    )


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


def freed(tensor):
    """As FSDP leaves a parameter between uses."""
    view = second_of_two(tensor)
    view.untyped_storage().resize_(0)
    return view


def masked(array):
    return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 0)


DISGUISES = {
    "Wrapper with no memory of its own": lambda array, device: wrapped(to_torch(array, device)),
    "Tensor with no memory of its own": lambda array, device: freed(to_torch(array, device)),
    "negated view": lambda array, device: torch._neg_view(to_torch(array, device)),
    "MaskedArray has masked elements": lambda array, _: masked(array),
}


@pytest.mark.parametrize("message", DISGUISES)
@pytest.mark.parametrize("name", OPERATORS)
def test_every_tensor_of_every_operator(device, name, message):
    op, disguise = OPERATORS[name], DISGUISES[message]
    drawn = {key: as_words(value) for key, value in MatrixCalls(name, 16, 32).draw().items()}
    plain = {key: to_torch(value, device) for key, value in drawn.items()}
    for key, value in drawn.items():
        if isinstance(value, np.ndarray) and value.size > 0:
            with refused(message):
                op(**plain | {key: disguise(value, device)})
    results = as_tuple(op(**drawn))
    with refused(message):
        op(**plain, out=(disguise(np.asarray(results[0]), device), *[None] * (len(results) - 1)))


def test_a_slice_of_a_collectives_result(device):
    result = AsyncCollectiveTensor(torch.ones((2, 4), device=device))
    with refused("add: a is a torch.distributed._functional_collectives.AsyncCollectiveTensor"):
        tw.add(result[1], 1.0)
    assert tw.add(result.wait()[1], 1.0).tolist() == [2] * 4


def test_tensors_inside_a_transform():
    x = torch.ones(2, 4)
    with refused("no memory of its own"):
        torch.func.functionalize(lambda inside: tw.softmax(inside[1]))(x)
    with refused("PyTorch won't lend this"):
        torch.vmap(tw.softmax)(x)


def test_a_fake_tensor_can_only_be_planned_for():
    fake = FakeTensorMode().from_tensor(torch.ones(2, 4))
    assert tw.plan("softmax", fake[1]).shape == (1, 4, 1)
    with refused("FakeTensor with no memory of its own"):
        tw.softmax(fake[1])


def test_pytorchs_masked_tensor():
    with warnings.catch_warnings(action="ignore"):  # It is a prototype.
        x = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    with refused("MaskedTensor with no memory of its own"):
        tw.sum(x)


def test_a_sum_never_counts_what_is_masked_or_negated():
    x = np.ma.array([1, 2, 100], np.float32, mask=[False, False, True])
    with refused("sum: x can't be used: this numpy.ma.MaskedArray has masked elements"):
        tw.sum(x)
    assert tw.sum(x.filled(0)) == 3
    negated = torch._neg_view(torch.ones(3))
    with refused("sum: x can't be used: it is a negated view"):
        tw.sum(negated)
    assert tw.sum(negated.resolve_neg()) == -3


@pytest.mark.parametrize("message", DISGUISES)
def test_compare(message):
    x = np.ones(4, np.float32)
    with refused(message):
        tw.compare(x, DISGUISES[message](x, "cpu"))


def test_subclasses_that_add_nothing_are_taken():
    class Tagged(torch.Tensor):
        pass

    x = np.array([[1, 2], [3, 4]], np.float32)
    for same in (np.ma.array(x), np.ma.array(x, mask=False), x.view(np.recarray)):
        assert_same_bits(tw.sum(same, 0), tw.sum(x, 0))
    assert tw.sum(to_torch(x).as_subclass(Tagged), 0).tolist() == [4, 6]
