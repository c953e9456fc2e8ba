"""A linear layer with a packed weight of any quantized format."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

import tilewright as tw
from tilewright._arrays import Array, dtype_name
from tilewright._model import formats, saving
from tilewright._model.linears import BLOCKS, Linear
from tilewright._model.loading import format_named
from tilewright._model.weights import on_host
from tilewright._ops.results import ceil_div
from tilewright.torch._linear import ConvertedLinear, QuantLinear
from tilewright.torch._weight import DequantizedWeight


def as_tensor(array: Array) -> Tensor:
    """Return a NumPy array of any dtype as a tensor."""
    raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def quantized_format(op: str, name: Any) -> str:
    """Return the full name of a format that isn't a float dtype."""
    if (format := format_named(name)) not in formats.PACKED_FORMATS:
        raise tw.ArgumentError(f"{op} must be one of int8, int4, float8 and mxfp4, got {name!r}")
    return str(format)


class PackedLinear(ConvertedLinear):
    """A linear layer that runs `tw.linear`, or with `groups` the matrices of several experts.

    A new one has no weight until `load_state_dict` gives it one.

    Attributes:
        smooth_scale: float32 [in_features] as for `QuantLinear`, or None.
        bias: float32 [out_features], with a first axis for any groups, or None.
    """

    _storage: Tensor | None
    format: str
    rotated: bool
    smooth_scale: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        format: str = "int8",
        rotated: bool = False,
        groups: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, groups, device)
        self.format, self.rotated = quantized_format("PackedLinear: format", format), rotated
        self._description: tuple[int, ...] = ()
        zeros = torch.zeros(self._shape[:-1], dtype=torch.float32, device=device)
        buffers = {"_storage": None, "smooth_scale": None, "bias": zeros if bias else None}
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)  # They are stored in other forms.

    @classmethod
    @torch.no_grad()
    def from_weight(
        cls,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        format: str = "int8",
        rotate: bool = False,
        smooth_scale: Tensor | None = None,
    ) -> Self:
        """Quantize [N, K] or [G, N, K] as `tw.quantize_weight` does, int4 in blocks of 128."""
        if weight.ndim not in (2, 3):
            raise tw.ArgumentError(
                f"PackedLinear: weight must be [N, K] or [G, N, K], got {list(weight.shape)}"
            )
        *each, outputs, inputs = weight.shape
        options: dict[str, Any] = {"groups": each[0] if each else None, "device": weight.device}
        layer = cls(inputs, outputs, False, format=format, rotated=rotate, **options)
        layer.to(weight.dtype)
        layer.bias = None if bias is None else bias.detach().to(torch.float32, copy=True)
        layer.smooth_scale = smooth_scale
        layer._quantize(weight)
        return layer

    @property
    def _shape(self) -> tuple[int, ...]:
        return (
            *([] if self.groups is None else [self.groups]),
            self.out_features,
            self.in_features,
        )

    @property
    def _form(self) -> list[int]:
        return [
            formats.FORMAT_VERSION,
            formats.PACKED_FORMATS.index(self.format),
            int(self.rotated),
        ]

    @property
    def packed(self) -> tw.Weight:
        """The weight, divided by any `smooth_scale`."""
        if self._storage is None:
            raise tw.ArgumentError("PackedLinear: it has no weight yet. Load or assign one")
        return tw.Weight((self._storage, self._description))

    def _hold(self, packed: tw.Weight) -> None:
        self._storage, self._description = packed.to(self._like.device)._parts

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The float weight that the codes stand for. Assigning another one quantizes it."""
        packed, dtype = self.packed, self._like.dtype
        factor = 1 if self.smooth_scale is None else self.smooth_scale
        like = self._like.new_empty(()).expand(self._shape)
        return DequantizedWeight(like, dtype, lambda: (packed.dequantize() * factor).to(dtype))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        else:
            self._quantize(value)

    def _quantize(self, value: object) -> None:
        if not isinstance(value, Tensor) or value.shape != self._shape:
            raise tw.ArgumentError(f"PackedLinear: weight must be a tensor of {list(self._shape)}")
        values = value.contiguous() if isinstance(value, DequantizedWeight) else value.detach()
        values = values if self.smooth_scale is None else values / self.smooth_scale
        block = BLOCKS.get(self.format)
        self._hold(tw.quantize_weight(values, self.format, block=block, rotate=self.rotated))

    def _rows(self, _rows: slice) -> QuantLinear:
        raise AttributeError("a packed weight has no halves")

    def _quantize_input(self, x: Tensor, group_sizes: Tensor | None) -> tuple[Tensor, Tensor]:
        dtype = "float8_e4m3fn" if self.format == "float8_e4m3fn" else "int8"
        return tw.dynamic_quant(
            x,
            smooth_scale=self.smooth_scale,
            group_sizes=group_sizes,
            dtype=dtype,
            rotate=self.rotated,
        )

    def _operands(self) -> tuple[Any, Any]:
        return self.packed, None

    def forward(self, x: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """Map [..., in_features] to [..., out_features], in the dtype of `x`."""
        is_plain = self.smooth_scale is None
        given, scale = (x, None) if is_plain else self._quantize_input(x, group_sizes)
        y: Tensor = tw.linear(
            given,
            self.packed,
            self.bias,
            x_scale=scale,
            precision=self.precision,
            out_dtype=x.dtype,
            group_sizes=group_sizes,
        )
        return y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format!r}, rotated={self.rotated}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Each kind of device has its own layout, so a weight that moves is packed again."""
        if self._storage is None or fn(self._like).device == self._storage.device:
            return super()._apply(fn, recurse)
        packed = self.packed.to(fn(self._like).device)
        self._storage = None
        super()._apply(fn, recurse)
        self._hold(packed)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_buffers": self._buffers | {"_storage": None}}
        return state | {"_packed": None if self._storage is None else self.packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed = state.pop("_packed")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if packed is not None:
            self._hold(packed)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, _keep_vars: bool) -> None:
        codes, scale = map(on_host, self.packed.unpack()[:2])
        linear = Linear(
            codes.reshape(-1, self.in_features),
            self.format,
            scale.reshape(-1, scale.shape[-1]),
            bias=None if self.bias is None else on_host(self.bias).reshape(-1),
            smooth_scale=None if self.smooth_scale is None else on_host(self.smooth_scale),
        )
        parts = (saving.parts_of(linear) | {"form": np.array(self._form, np.int32)}).items()
        state |= {prefix + name: as_tensor(one) for name, one in parts if one is not None}

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        *_, missing, unexpected, _errors = others
        given = {name[len(prefix) :]: one for name, one in state.items() if name.startswith(prefix)}
        rows, block = (self.groups or 1) * self.out_features, BLOCKS.get(self.format)
        shapes = {
            "codes": (rows, ceil_div(self.in_features, 2 if block else 1)),
            "scale": (rows, ceil_div(self.in_features, block or self.in_features)),
            **({} if self.bias is None else {"bias": (rows,)}),
            **({"smooth_scale": (self.in_features,)} if "smooth_scale" in given else {}),
        }
        form = given.pop("form", None)
        if form is not None and form.tolist() != self._form:
            raise tw.ArgumentError(
                f"{prefix}form is {form.tolist()}, which isn't from a layer in {self.format} with "
                f"rotated={self.rotated} and format version {formats.FORMAT_VERSION}"
            )
        missing += [prefix + "form"] if form is None else []
        unexpected += [prefix + name for name in given.keys() - shapes.keys()]
        if absent := [prefix + name for name in shapes if name not in given]:
            missing += absent
            return
        for name, shape in shapes.items():
            dtype = "uint8" if block else self.format
            if given[name].shape != shape or (
                name == "codes" and dtype_name(given[name].dtype) != dtype
            ):
                raise tw.ArgumentError(
                    f"{prefix}{name} is {given[name].dtype} {list(given[name].shape)}, which isn't "
                    f"from a layer of {list(self._shape)} in {self.format}"
                )
        codes = formats.saved_codes(on_host(given["codes"]), self.format, self.in_features)
        floats = {
            name: given[name].to(self._like.device, torch.float32, copy=True)
            for name in shapes
            if name != "codes"
        }
        self._hold(
            tw.pack_weight(
                as_tensor(codes).reshape(self._shape),
                given["scale"].cpu().float().reshape(*self._shape[:-1], -1),
                format=self.format,
                block=block,
                rotated=self.rotated,
            )
        )
        self.smooth_scale = floats.get("smooth_scale")
        self.bias = floats["bias"].reshape(self._shape[:-1]) if "bias" in floats else None
