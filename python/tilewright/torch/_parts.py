"""Finds the parts of a Llama-style model that have a counterpart here.

Names only suggest a part. Models reuse them for other formulas, so each candidate is run and
compared with the formula that would replace it.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from tilewright._ops.quant import Activation
from tilewright.torch._linear import QuantLinear
from tilewright.torch._modules import QuantMLP, RMSNorm
from tilewright.torch._packed import PackedLinear

Smoothing: TypeAlias = Callable[[nn.Linear, Tensor], Tensor | None]
"""Gives the `smooth_scale` for a layer's input, and the weight that multiplies that input."""

_PROJECTIONS = frozenset({"q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj"})
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
# Small rows show an epsilon, and large ones a clamp.
_PROBE_SIZES = (1e-3, 1.0, 3.0, 1e3)
_PROBE_TOLERANCE = 1e-5


class UnsupportedError(Exception):
    """Says why a module is left alone."""


@dataclass(frozen=True)
class Recipe:
    """How layers are quantized."""

    format: str
    rotate: bool
    smoothing: Smoothing

    def packed(
        self, weight: Tensor, bias: Tensor | None, scale: Tensor | None = None
    ) -> PackedLinear:
        return PackedLinear.from_weight(
            weight, bias, format=self.format, rotate=self.rotate, smooth_scale=scale
        )

    def quantize(self, layers: list[nn.Linear]) -> QuantLinear | PackedLinear:
        """Return one layer with the outputs of all."""
        weight, bias = _joined(layers)
        scale = self.smoothing(layers[0], weight)
        if self.format == "int8" and not self.rotate:
            return QuantLinear.from_weight(weight, bias, smooth_scale=scale)
        return self.packed(weight, bias, scale)


@dataclass(frozen=True)
class Part:
    """A module that can be replaced."""

    build: Callable[[Recipe], nn.Module]
    layers: tuple[nn.Linear, ...] = ()
    """Those whose inputs will be quantized."""


def carry_settings(old: nn.Module, new: nn.Module) -> None:
    """Keep the attributes that a parent may read, such as `variance_epsilon` and `act_fn`."""
    stateless = {name: child for name, child in old.named_children() if not child.state_dict()}
    for name, value in (vars(old) | stateless).items():
        if not (name.startswith("_") or hasattr(new, name)):
            vars(new)[name] = value


def looks_gated(module: nn.Module) -> bool:
    """Whether its names are those of a gated feed-forward block."""
    return hasattr(module, "down_proj") and (
        hasattr(module, "gate_proj") or hasattr(module, "gate_up_proj")
    )


def recognize(name: str, module: nn.Module, *, lm_head: bool) -> Callable[[nn.Module], Part] | None:
    """Return the function that examines a candidate, or None if the module is none.

    That function raises `UnsupportedError` if the module can't be replaced.
    """
    if looks_gated(module):
        return _gated_block
    if type(module).__name__.endswith("RMSNorm"):
        return _norm
    own_name = name.rpartition(".")[2]
    return _projection if own_name in _PROJECTIONS or (lm_head and own_name == "lm_head") else None


def check_storage(weight: Tensor) -> None:
    """Raise unless the operators can read a weight."""
    if type(weight) not in (Tensor, nn.Parameter):
        raise UnsupportedError(f"its weight is a {type(weight).__name__}, not a plain tensor")
    if weight.layout != torch.strided:
        raise UnsupportedError(f"its weight is {weight.layout}, not dense")
    if weight.dtype not in _FLOATS:
        raise UnsupportedError(f"its weight is {weight.dtype}, not float32, float16 or bfloat16")
    if weight.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"its weight is on the {weight.device.type} device")


def _plain_linear(module: object, name: str) -> nn.Linear:
    if type(module) is not nn.Linear:
        raise UnsupportedError(f"{name} is a {type(module).__name__}, not a Linear")
    weight = getattr(module, "weight", None)
    if not isinstance(weight, Tensor):
        raise UnsupportedError(f"{name} has no weight")
    check_storage(weight)
    shape = [module.out_features, module.in_features]
    if list(weight.shape) != shape:
        raise UnsupportedError(f"{name} has a weight of {list(weight.shape)}, not {shape}")
    if not hasattr(module, "bias"):
        raise UnsupportedError(f"{name} has no bias, not even None")
    return module


def _joined(layers: list[nn.Linear]) -> tuple[Tensor, Tensor | None]:
    """Return the weight and bias of one layer with the outputs of all."""
    weight = torch.cat([layer.weight for layer in layers])
    if all(layer.bias is None for layer in layers):
        return weight, None
    return weight, torch.cat(
        [weight.new_zeros(one.out_features) if one.bias is None else one.bias for one in layers]
    )


def _probe_rows(width: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)  # The caller's random state stays as it is.
    shape = (1, len(_PROBE_SIZES), width)
    rows = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    return (rows * rows.new_tensor(_PROBE_SIZES, device="cpu")[:, None]).to(device)


def _run(module: nn.Module, parameters: dict[str, Tensor], x: Tensor) -> object:
    if len(inspect.signature(module.forward).parameters) != 1:
        raise UnsupportedError("its forward takes more than one tensor")
    try:
        return torch.func.functional_call(module, parameters, x, tie_weights=False)
    except Exception as error:
        raise UnsupportedError(f"trying it in float32 failed: {error}") from error


def _agree(actual: object, expected: Tensor) -> bool:
    if not isinstance(actual, Tensor) or actual.shape != expected.shape:
        return False
    error = (actual - expected).abs().amax(-1)
    return bool((error <= _PROBE_TOLERANCE * expected.abs().amax(-1)).all())


def _widened(layer: nn.Linear, prefix: str = "") -> dict[str, Tensor]:
    tensors = {"weight": layer.weight, "bias": layer.bias}
    return {prefix + name: one.float() for name, one in tensors.items() if one is not None}


def _projection(module: nn.Module) -> Part:
    layer = _plain_linear(module, "it")
    if "forward" in vars(layer):  # Libraries patch it to move tensors, but also to compute more.
        wide, x = _widened(layer), _probe_rows(layer.in_features, layer.weight.device)
        if not _agree(_run(layer, wide, x), functional.linear(x, **wide)):
            raise UnsupportedError("its forward was replaced by one that computes something else")
    return Part(lambda recipe: recipe.quantize([layer]), (layer,))


def _gated_block(block: nn.Module) -> Part:
    names = ["gate_up_proj"] if hasattr(block, "gate_up_proj") else ["gate_proj", "up_proj"]
    first = [_plain_linear(getattr(block, name, None), f"its {name}") for name in names]
    down = _plain_linear(block.down_proj, "its down_proj")
    wide: dict[str, Tensor] = {}
    for name, layer in zip([*names, "down_proj"], [*first, down], strict=True):
        wide |= _widened(layer, f"{name}.")
    wide |= {name: value.float() for name, value in block.named_parameters() if name not in wide}
    if not all(value.isfinite().all() for value in wide.values()):
        raise UnsupportedError("its weights hold NaN or infinity")

    def project(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, wide[f"{name}.weight"], wide.get(f"{name}.bias"))

    x = _probe_rows(first[0].in_features, down.weight.device)
    x /= wide[f"{names[0]}.weight"].norm(dim=1).mean().clamp(min=1e-6)  # Gates of those sizes.
    actual = _run(block, wide, x)
    gates, terms = torch.cat([project(name, x) for name in names], -1).chunk(2, -1)
    fits = terms.shape[-1] == down.in_features and down.out_features == x.shape[-1]
    for activation, function in _ACTIVATIONS.items():
        if fits and _agree(actual, project("down_proj", function(gates) * terms)):
            return Part(partial(_build_block, first, down, activation), (first[0], down))
    raise UnsupportedError("it doesn't compute down(act(gate(x)) * up(x)) with SiLU or GELU")


def _build_block(
    first: list[nn.Linear], down: nn.Linear, activation: Activation, recipe: Recipe
) -> QuantMLP:
    return QuantMLP(recipe.quantize(first), recipe.quantize([down]), activation=activation)


def _norm(norm: nn.Module) -> Part:
    weight = getattr(norm, "weight", None)
    eps = getattr(norm, "variance_epsilon", getattr(norm, "eps", None))
    if eps is None or list(norm.state_dict()) != ["weight"] or not isinstance(weight, nn.Parameter):
        raise UnsupportedError("it doesn't have an epsilon and just one weight")
    check_storage(weight)
    x = _probe_rows(weight.numel(), weight.device)
    trial = x[0, 1]
    expected = functional.rms_norm(x, trial.shape, trial, eps)
    if weight.ndim != 1 or not _agree(_run(norm, {"weight": trial}, x), expected):
        raise UnsupportedError("it doesn't compute x / sqrt(mean(x²) + eps) * weight")

    def build(_recipe: Recipe) -> RMSNorm:
        replacement = RMSNorm(len(weight), eps)
        replacement.weight = weight
        return replacement

    return Part(build)
