"""The modules that take the place of a model's feed-forward blocks and norms."""

from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright._ops.quant import Activation, Gate
from tilewright.torch._linear import QuantLinear  # Older pickles look for it here.
from tilewright.torch._packed import PackedLinear
from tilewright.torch._stored import check_on_load


class QuantMLP(nn.Module):
    """A gated feed-forward block, which runs two quantized layers as one `tw.quant_mlp`.

    Args:
        gate_up: From H to 2I.
        down: From I to H. With groups in both, the block is the experts of a mixture.
        gate: As for `tw.swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
    """

    gate_up: QuantLinear | PackedLinear
    down: QuantLinear | PackedLinear
    swiglu_options: dict[str, Any]

    def __init__(
        self,
        gate_up: QuantLinear | PackedLinear,
        down: QuantLinear | PackedLinear,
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

    @property
    def gate_up_proj(self) -> QuantLinear | PackedLinear:
        """The layers under their names in a float block, for code that reads their weights."""
        return self.gate_up

    @property
    def gate_proj(self) -> QuantLinear:
        return self.gate_up._rows(self._halves()[0])

    @property
    def up_proj(self) -> QuantLinear:
        return self.gate_up._rows(self._halves()[1])

    @property
    def down_proj(self) -> QuantLinear | PackedLinear:
        return self.down

    def __setattr__(self, name: str, value: Any) -> None:
        # Module's own would store a layer under a property's name, where nothing runs it.
        if isinstance(getattr(type(self), name, None), property):
            raise tw.ArgumentError(f"QuantMLP: {name} is read-only. Assign to gate_up or down")
        super().__setattr__(name, value)

    def _halves(self) -> tuple[slice, slice]:
        """Return the outputs of `gate_up` that are the gate, and the others."""
        first, second = slice(self.down.in_features), slice(self.down.in_features, None)
        even, odd = slice(0, None, 2), slice(1, None, 2)
        halves = {"first": (first, second), "second": (second, first), "even": (even, odd)}
        return halves[self.swiglu_options["gate"]]

    def forward(self, x: Tensor, group_sizes: Tensor | None = None) -> Tensor:
        """Map [..., H] to [..., H], in the dtype of `x`. With groups, `x` has two axes."""
        gate_up, down = self.gate_up, self.down
        codes, scale = gate_up._quantize_input(x, group_sizes)
        y: Tensor = tw.quant_mlp(
            codes,
            *gate_up._operands(),
            *down._operands(),
            x_scale=scale,
            gate_up_bias=gate_up.bias,
            down_bias=down.bias,
            smooth_scale=down.smooth_scale,
            group_sizes=group_sizes,
            out_dtype=x.dtype,
            precision=down.precision,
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
        with torch.inference_mode(False):
            self.weight = nn.Parameter(torch.ones(size, device=device, dtype=dtype), False)
        check_on_load(self)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = tw.rms_norm(x, self.weight, eps=self.eps)
        return y

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"
