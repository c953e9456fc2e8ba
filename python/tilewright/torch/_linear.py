"""The W8A8 linear layer."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright._ops.matmul import ProductPrecision
from tilewright.torch._stored import FORMAT_VERSION, check_on_load
from tilewright.torch._weight import DequantizedWeight


class ConvertedLinear(nn.Linear):
    """A layer that has no float weight, and can still stand where code expects a float layer."""

    in_features: int
    out_features: int
    groups: int | None
    bias: Tensor | None  # type: ignore[assignment]
    precision: ProductPrecision = "strict"
    """As for `tw.linear`. It changes only products of float8."""
    _is_hf_initialized = True  # Or transformers would give it random weights, as a new Linear.

    def __init__(
        self,
        in_features: int,
        out_features: int,
        groups: int | None,
        device: torch.device | str | None,
    ) -> None:
        nn.Module.__init__(self)  # Linear's would make a float weight.
        self.in_features, self.out_features, self.groups = in_features, out_features, groups
        # Not stored. It gives `weight` and `next(parameters())` the model's dtype.
        self._like = _empty_parameter(torch.get_default_dtype(), device)

    def extra_repr(self) -> str:
        groups = "" if self.groups is None else f", groups={self.groups}"
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}{groups}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow `model.to(...)` to a device, but not to a dtype, which would round the scales."""

        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            is_kept = tensor is self._like or moved.dtype == tensor.dtype
            return moved if is_kept else tensor.to(moved.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]


class QuantLinear(ConvertedLinear):
    """A linear layer with int8 weights for each output channel, and int8 inputs for each token.

    A new one has zero weights, for `load_state_dict` to fill. With `groups`, there is a matrix for
    each group of rows, and every buffer but the version gains a first axis.

    Attributes:
        codes: int8 [out_features, in_features].
        scale: float32 [out_features].
        smooth_scale: float32 [in_features]. It multiplies the input before that is quantized, so
            the weight is ``codes * scale[:, None] * smooth_scale``.
        bias: float32 [out_features], or None.
        weight: That weight in the model's dtype, computed when its values are used.
    """

    codes: Tensor
    scale: Tensor
    smooth_scale: Tensor
    _is_part = False  # Made by `_rows`.

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        groups: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, groups, device)
        each = () if groups is None else (groups,)

        @torch.inference_mode(False)
        def filled(value: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.full(shape, value, dtype=dtype, device=device)

        self.register_buffer("format_version", filled(FORMAT_VERSION, dtype=torch.int32))
        self.register_buffer("codes", filled(0, *each, out_features, in_features, dtype=torch.int8))
        self.register_buffer("scale", filled(0, *each, out_features))
        self.register_buffer("smooth_scale", filled(1, *each, in_features))
        self.register_buffer("bias", filled(0, *each, out_features) if bias else None)
        check_on_load(self)

    @classmethod
    def from_float(cls, linear: nn.Linear, *, smooth_scale: Tensor | None = None) -> Self:
        """Quantize a layer, which is left as it is. See `from_weight`."""
        if isinstance(linear, cls) and smooth_scale is None:
            same = copy.deepcopy(linear)
            same._is_part = False
            return same
        weight = getattr(linear, "weight", None)
        if not isinstance(weight, Tensor):
            raise tw.ArgumentError(f"QuantLinear: this {type(linear).__name__} has no weight")
        return cls.from_weight(weight, getattr(linear, "bias", None), smooth_scale=smooth_scale)

    @classmethod
    @torch.no_grad()
    def from_weight(
        cls, weight: Tensor, bias: Tensor | None = None, *, smooth_scale: Tensor | None = None
    ) -> Self:
        """Quantize a weight on its device.

        Args:
            weight: [N, K], or [G, N, K] for groups.
            bias: [N] or [G, N].
            smooth_scale: Positive, and [K] or [G, K]. Inputs are multiplied by it, and the weight
                is divided, which moves outliers from one to the other.
        """
        if weight.ndim not in (2, 3):
            raise tw.ArgumentError(
                f"QuantLinear: weight must be [N, K] or [G, N, K], got {list(weight.shape)}"
            )
        *each, outputs, inputs = weight.shape
        groups = each[0] if each else None
        layer = cls(inputs, outputs, bias is not None, groups=groups, device=weight.device)
        layer._like = _empty_parameter(weight.dtype, weight.device)
        for name, given in (("bias", bias), ("smooth_scale", smooth_scale)):
            if given is None:
                continue
            buffer = layer.get_buffer(name)
            if given.shape not in (buffer.shape, buffer.shape[-1:]):
                raise tw.ArgumentError(
                    f"QuantLinear: {name} must be {list(buffer.shape)}, got {list(given.shape)}"
                )
            buffer.copy_(given)
        if weight.is_meta:
            return layer
        if isinstance(weight, DequantizedWeight):
            weight = weight.contiguous()
        if not (layer.smooth_scale.isfinite() & (layer.smooth_scale > 0)).all():
            raise tw.ArgumentError("QuantLinear: smooth_scale must be positive and finite")
        smoothed = weight if smooth_scale is None else weight / layer.smooth_scale[..., None, :]
        tw.dynamic_quant(smoothed, out=(layer.codes, layer.scale[..., None]))
        if layer.scale.isnan().any():
            raise tw.ArgumentError("QuantLinear: weight must be finite, but holds NaN or infinity")
        return layer

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The float weight that the codes stand for. Assigning another one quantizes it."""
        codes, scale, smooth_scale = self.codes, self.scale, self.smooth_scale
        dtype = self._like.dtype

        def values() -> Tensor:
            return (codes * scale[..., None]).mul_(smooth_scale[..., None, :]).to(dtype)

        if torch.compiler.is_compiling():  # A graph drops values that it doesn't use.
            return values()
        return DequantizedWeight(codes, dtype, values)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_part and name in ("weight", "bias"):
            raise tw.ArgumentError(
                f"QuantLinear: this layer is half of a block's gate_up. Assign the {name} of that"
            )
        if name != "weight":
            super().__setattr__(name, value)
            return
        if not isinstance(value, Tensor):
            raise TypeError(f"QuantLinear: weight must be a tensor, got {type(value).__name__}")
        fits = value.shape[-1:] == self.smooth_scale.shape[-1:]
        new = self.from_weight(value, self.bias, smooth_scale=self.smooth_scale if fits else None)
        for field in ("in_features", "out_features", "groups", "_like", *new._buffers):
            setattr(self, field, getattr(new, field))

    def _rows(self, rows: slice) -> "QuantLinear":
        """Return a layer that has some of the outputs, and shares this one's memory."""
        part = copy.copy(self)
        part._buffers = self._buffers | {
            "codes": self.codes[..., rows, :],
            "scale": self.scale[..., rows],
            "bias": None if self.bias is None else self.bias[..., rows],
        }
        part.out_features, part._is_part = part.scale.shape[-1], True
        return part

    def _quantize_input(self, x: Tensor, group_sizes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the codes and scales that this layer multiplies."""
        if (group_sizes is None) != (self.groups is None):
            raise tw.ArgumentError(
                f"group_sizes must {'' if group_sizes is None else 'not '}be given to a layer "
                f"with groups={self.groups}"
            )
        return tw.dynamic_quant(x, smooth_scale=self.smooth_scale, group_sizes=group_sizes)

    def _operands(self) -> tuple[Any, Any]:
        """Return the weight and its scale, as `tw.quant_mlp` takes them."""
        return self.codes, self.scale

    def forward(self, x: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """Map [..., in_features] to [..., out_features], in the dtype of `x`."""
        codes, scale = self._quantize_input(x, group_sizes)
        options: dict[str, Any] = {
            "a_scale": scale,
            "b_scale": self.scale,
            "bias": self.bias,
            "out_dtype": x.dtype,
        }
        y: Tensor = (
            tw.quant_matmul(codes, self.codes.mT, **options)
            if group_sizes is None
            else tw.grouped_matmul(codes, self.codes.mT, group_sizes, **options)
        )
        return y

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        del state[prefix + "_like"]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        device = state.get(prefix + "codes", self.codes).device  # For `assign=True`.
        state = state | {prefix + "_like": _empty_parameter(self._like.dtype, device)}
        super()._load_from_state_dict(state, prefix, *others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_like" not in self._parameters:  # Older pickles don't record the model's dtype.
            self._like = _empty_parameter(torch.float32, self.codes.device)


@torch.inference_mode(False)
def _empty_parameter(dtype: torch.dtype, device: torch.device | str | None) -> nn.Parameter:
    return nn.Parameter(torch.empty(0, dtype=dtype, device=device), False)
