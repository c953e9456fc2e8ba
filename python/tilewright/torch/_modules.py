"""The modules that take the place of a model's float ones."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright._quant import Activation, Gate
from tilewright.torch._stored import FORMAT_VERSION, check_on_load


class QuantLinear(nn.Module):
    """A linear layer with int8 weights for each output channel, and int8 inputs for each token.

    A new one has zero weights, for `load_state_dict` to fill. With `groups`, there is a matrix for
    each group of rows, and every buffer but the version gains a first axis.

    Attributes:
        codes: int8 [out_features, in_features].
        scale: float32 [out_features].
        smooth_scale: float32 [in_features]. It multiplies the input before that is quantized, so
            the weight is ``codes * scale[:, None] * smooth_scale``.
        bias: float32 [out_features], or None.
    """

    in_features: int
    out_features: int
    groups: int | None
    codes: Tensor
    scale: Tensor
    smooth_scale: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        groups: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.groups = in_features, out_features, groups
        each = () if groups is None else (groups,)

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
        return cls.from_weight(linear.weight, linear.bias, smooth_scale=smooth_scale)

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
        for name, given in (("bias", bias), ("smooth_scale", smooth_scale)):
            if given is None:
                continue
            buffer = layer.get_buffer(name)
            if given.shape not in (buffer.shape, buffer.shape[-1:]):
                raise tw.ArgumentError(
                    f"QuantLinear: {name} must be {list(buffer.shape)}, got {list(given.shape)}"
                )
            buffer.copy_(given)
        if not (layer.smooth_scale.isfinite() & (layer.smooth_scale > 0)).all():
            raise tw.ArgumentError("QuantLinear: smooth_scale must be positive and finite")
        smoothed = weight if smooth_scale is None else weight / layer.smooth_scale[..., None, :]
        tw.dynamic_quant(smoothed, out=(layer.codes, layer.scale[..., None]))
        if layer.scale.isnan().any():
            raise tw.ArgumentError("QuantLinear: weight must be finite, but holds NaN or infinity")
        return layer

    def _quantize_input(self, x: Tensor, group_sizes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the codes and scales that this layer multiplies."""
        if (group_sizes is None) != (self.groups is None):
            raise tw.ArgumentError(
                f"group_sizes must {'' if group_sizes is None else 'not '}be given to a layer "
                f"with groups={self.groups}"
            )
        return tw.dynamic_quant(x, smooth_scale=self.smooth_scale, group_sizes=group_sizes)

    def forward(self, x: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """Map [..., in_features] to [..., out_features], in the dtype of `x`."""
        codes, scale = self._quantize_input(x, group_sizes)
        options = {"a_scale": scale, "b_scale": self.scale, "bias": self.bias, "out_dtype": x.dtype}
        y: Tensor = (
            tw.quant_matmul(codes, self.codes.mT, **options)
            if group_sizes is None
            else tw.grouped_matmul(codes, self.codes.mT, group_sizes, **options)
        )
        return y

    def extra_repr(self) -> str:
        groups = "" if self.groups is None else f", groups={self.groups}"
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}{groups}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow `model.to(...)` to a device, but not to a dtype, which would round the scales."""

        def move(buffer: Tensor) -> Tensor:
            moved = fn(buffer)
            return moved if moved.dtype == buffer.dtype else buffer.to(moved.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]


class QuantMLP(nn.Module):
    """A gated feed-forward block, which runs two `QuantLinear` layers as one `tw.quant_mlp`.

    Args:
        gate_up: From H to 2I.
        down: From I to H. With groups in both, the block is the experts of a mixture.
        gate: As for `tw.swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
    """

    gate_up: QuantLinear
    down: QuantLinear
    swiglu_options: dict[str, Any]

    def __init__(
        self,
        gate_up: QuantLinear,
        down: QuantLinear,
        *,
        gate: Gate = "first",
        activation: Activation = "silu",
        clamp: float | None = None,
        alpha: float = 1.0,
        linear_bias: float = 0.0,
    ) -> None:
        super().__init__()
        self.gate_up, self.down = gate_up, down
        self.swiglu_options = {
            "gate": gate,
            "activation": activation,
            "clamp": clamp,
            "alpha": alpha,
            "linear_bias": linear_bias,
        }
        expected = (2 * down.in_features, down.out_features, down.groups)
        if (gate_up.out_features, gate_up.in_features, gate_up.groups) != expected:
            raise tw.ArgumentError(
                "QuantMLP: gate_up must go from H to 2I and down from I to H, with the same "
                f"groups, got {gate_up} and {down}"
            )
        tw.plan(tw.swiglu, tw.Spec((2,), "float32"), **self.swiglu_options)  # Refuses a bad one.

    def forward(self, x: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """Map [..., H] to [..., H], in the dtype of `x`. With groups, `x` has two axes."""
        gate_up, down = self.gate_up, self.down
        codes, scale = gate_up._quantize_input(x, group_sizes)
        y: Tensor = tw.quant_mlp(
            codes,
            gate_up.codes,
            gate_up.scale,
            down.codes,
            down.scale,
            x_scale=scale,
            gate_up_bias=gate_up.bias,
            down_bias=down.bias,
            smooth_scale=down.smooth_scale,
            group_sizes=group_sizes,
            out_dtype=x.dtype,
            **self.swiglu_options,
        )
        return y

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.swiglu_options.items())


class RMSNorm(nn.Module):
    """`tw.rms_norm` over the last axis, with a weight that starts as ones."""

    weight: nn.Parameter
    eps: float

    def __init__(
        self,
        size: int,
        eps: float = 1e-6,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(size, device=device, dtype=dtype), False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = tw.rms_norm(x, self.weight, eps=self.eps)
        return y

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"
