"""torch_npu's transpose."""

from collections.abc import Sequence

from torch import Tensor

from tilewright.npu import _operators as ops


def npu_transpose(
    self: Tensor,
    perm: Sequence[int],
    require_contiguous: bool = True,  # noqa: ARG001
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return a contiguous copy with the axes in another order, by `tilewright.transpose`.

    Args:
        self: The elements, of any dtype.
        perm: The axis of `self` that each axis of the result is.
        require_contiguous: Says how an NPU should read its input. The result is the same.
        out: Where to write the result.
    """
    y: Tensor = ops.transpose(self, perm, out=out)
    return y
