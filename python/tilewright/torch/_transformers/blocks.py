"""The classes that a model's float layers, feed-forward blocks and mixtures are given.

Such a module keeps its parameters, so ties, hooks and `load_state_dict` work as before.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright._model.config import Config
from tilewright._ops.matmul import ProductPrecision
from tilewright.torch._modules import QuantMLP
from tilewright.torch._parts import Part, Recipe, check_storage


class FloatLinear(nn.Linear):
    """A float layer that runs `tw.linear`."""

    precision: ProductPrecision

    def forward(self, x: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
        y: Tensor = tw.linear(
            x, self.weight, self.bias, precision=self.precision, out_dtype=out_dtype
        )
        return y


class FloatMLP(nn.Module):
    """A gated block of `FloatLinear` layers, with the bits of `tw.quant_mlp`."""

    down_proj: FloatLinear
    swiglu_options: dict[str, Any]

    def forward(self, x: Tensor) -> Tensor:
        names = ("gate_up_proj",) if "gate_up_proj" in self._modules else ("gate_proj", "up_proj")
        both = torch.cat([getattr(self, name)(x, torch.float32) for name in names], -1)
        y: Tensor = self.down_proj(tw.swiglu(both, **self.swiglu_options).to(x.dtype))
        return y


@dataclass(frozen=True)
class Scaled:
    """A hook that multiplies a result. A compiler would fuse PyTorch's product with a sum."""

    factor: float

    def __call__(self, _module: nn.Module, _args: Any, result: Any) -> Any:
        if isinstance(result, tuple):
            return tw.multiply(result[0], self.factor), *result[1:]
        return tw.multiply(result, self.factor)


def swiglu_options(config: Config) -> dict[str, Any]:
    """Return the options of the model's gate."""
    names = ("gate", "clamp", "alpha", "linear_bias")
    return {name: config.options[name] for name in names} | {"activation": config.activation}


def _float_experts(experts: Any, is_transposed: bool) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield the weights [G, N, K] and the bias of each product."""
    for name in ("gate_up_proj", "down_proj"):
        weight = getattr(experts, name)
        yield weight.mT if is_transposed else weight, getattr(experts, f"{name}_bias", None)


class Mixture(nn.Module):
    """A router and its experts, which are transformers' own or a `QuantMLP` with groups."""

    experts: Any
    routing: dict[str, Any]
    swiglu_options: dict[str, Any]
    is_gpt_oss: bool
    precision: ProductPrecision = "strict"

    @classmethod
    def take_over(cls, block: Any, config: Config) -> None:
        """Give one of the model's blocks this class."""
        block.__class__, options = cls, config.options
        block.routing = {
            "top_k": options["experts_per_token"],
            "renormalize": options["renormalize"],
        }
        block.swiglu_options = swiglu_options(config)
        block.is_gpt_oss = config.architecture.is_gpt_oss

    def forward(self, x: Tensor) -> Any:
        router: Any = self.gate if "gate" in self._modules else self.router
        if router._forward_hooks:  # They record its logits.
            router(x.flatten(0, -2))
        bias = getattr(router, "bias", None)
        logits = tw.linear(
            x, router.weight, bias, precision=self.precision, out_dtype=torch.float32
        )
        weights, chosen = tw.moe_route(logits, **self.routing)
        own = self.experts
        gate_up, down = (
            [(one.packed, one.bias) for one in (own.gate_up, own.down)]
            if isinstance(own, QuantMLP)
            else list(_float_experts(own, self.is_gpt_oss))
        )
        y = tw.moe(
            x,
            gate_up[0],
            down[0],
            weights,
            chosen,
            gate_up_bias=gate_up[1],
            down_bias=down[1],
            precision=self.precision,
            **self.swiglu_options,
        )
        return (y, weights) if self.is_gpt_oss else y


def examine_experts(config: Config, experts: nn.Module) -> Part:
    """Return what quantizes a mixture's experts."""
    products = list(_float_experts(experts, config.architecture.is_gpt_oss))
    for name in ("gate_up_proj", "down_proj"):
        check_storage(getattr(experts, name))
    return Part(partial(_build_experts, products, swiglu_options(config)))


def _build_experts(
    products: list[tuple[Tensor, Tensor | None]], options: dict[str, Any], recipe: Recipe
) -> QuantMLP:
    return QuantMLP(recipe.packed(*products[0]), recipe.packed(*products[1]), **options)
