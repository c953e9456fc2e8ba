"""The same operators in PyTorch, as a user would write them, eager and compiled."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import tilewright as tw
from tilewright._arrays import Array
from tilewright._bench.attention import Attention
from tilewright._bench.devices import Cpu, time_graphs
from tilewright._bench.linear import Linear
from tilewright._bench.mappings import Mapping
from tilewright._bench.products import Product
from tilewright._bench.workloads import AnyWorkload, Workload

VERSION = torch.__version__


def _gated(
    x: Tensor,
    gate: str = "first",
    activation: str = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
) -> Tensor:
    halves = (x[..., ::2], x[..., 1::2]) if gate == "even" else x.chunk(2, -1)
    g, linear = halves[::-1] if gate == "second" else halves
    if clamp is not None:
        g, linear = g.clamp(max=clamp), linear.clamp(-clamp, clamp)
    if activation != "silu":
        g = F.gelu(g, approximate="tanh" if activation == "gelu_tanh" else "none")
    else:
        g = F.silu(g) if alpha == 1 else g * torch.sigmoid(alpha * g)
    return g * (linear + linear_bias if linear_bias else linear)


def _codes(values: Tensor, dtype: str) -> Tensor:
    if dtype == "int8":
        return values.round().clamp(-128, 127).to(torch.int8)
    return values.clamp(-448, 448).to(torch.float8_e4m3fn)


def _swiglu(x: Tensor, **gate_options: Any) -> Tensor:
    return _gated(x.float(), **gate_options).to(x.dtype)


def _dynamic_quant(
    x: Tensor, block: int | None = None, dtype: str = "int8"
) -> tuple[Tensor, Tensor]:
    values = x.float().reshape(*x.shape[:-1], -1, block or x.shape[-1])
    scale = values.abs().amax(-1, keepdim=True) / (127 if dtype == "int8" else 448)
    return _codes(values / scale, dtype).flatten(-2), scale.squeeze(-1)


def _dequant_swiglu_quant(
    x: Tensor,
    smooth_scale: Tensor,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    dtype: str = "int8",
    precision: str = "strict",  # noqa: ARG001 (PyTorch has only its own)
    **gate_options: Any,
) -> tuple[Tensor, Tensor]:
    values = x.float()
    if weight_scale is not None and activation_scale is not None:
        values = values * weight_scale * activation_scale.view(*x.shape[:-1], 1)
    return _dynamic_quant(_gated(values, **gate_options) * smooth_scale, dtype=dtype)


def _quantize(x: Tensor, scale: Tensor, dtype: str = "int8") -> Tensor:
    return _codes(x.float() / scale, dtype)


def _dequantize(q: Tensor, scale: Tensor, dtype: str = "float32") -> Tensor:
    return (q.float() * scale).to(getattr(torch, dtype))


def _add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, 1e-6), total


def _add_rms_norm_quant(
    x: Tensor, residual: Tensor, weight: Tensor, dtype: str = "int8"
) -> tuple[Tensor, Tensor, Tensor]:
    total = x + residual
    y = F.rms_norm(total.float(), weight.shape, weight.float(), 1e-6)
    return *_dynamic_quant(y, dtype=dtype), total


def _quant_matmul(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return (torch._int_mm(a, b.mT) * b_scale * a_scale).bfloat16()


def _float8_linear(
    x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor, **_options: Any
) -> Tensor:
    return torch._scaled_mm(x, weight.mT, x_scale, weight_scale.mT, out_dtype=torch.bfloat16)


def _w8a8_mlp(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    gate_up: Tensor,
    gate_up_scale: Tensor,
    down: Tensor,
    down_scale: Tensor,
) -> tuple[Tensor, ...]:
    codes, scale, total = _add_rms_norm_quant(x, residual, weight)
    inner, inner_scale = _dynamic_quant(
        _gated(torch._int_mm(codes, gate_up.mT) * gate_up_scale * scale)
    )
    return codes, scale, total, _quant_matmul(inner, down, inner_scale, down_scale)


def _transpose(x: Tensor, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(range(x.ndim))[::-1]).clone(memory_format=torch.contiguous_format)


def _take(table: Tensor, index: Tensor, fill: float = -1) -> Tensor:
    inside = index.clamp(0, len(table) - 1)
    return torch.where(inside == index, table[inside], fill)


def _rope(x: Tensor, table: Tensor, positions: Tensor) -> Tensor:
    cosine, sine = table[positions].unsqueeze(-2).chunk(2, -1)
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cosine - b * sine, b * cosine + a * sine], -1).to(x.dtype)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    backend: SDPBackend = SDPBackend.FLASH_ATTENTION,
    **_options: Any,
) -> Tensor:
    """On dense tensors, whose heads come before their tokens."""
    queries, keys = q.shape[2], k.shape[2]
    mask = causal_lower_right(queries, keys) if queries not in (1, keys) else None
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=queries == keys, enable_gqa=True
        )


cudnn_attention = partial(_attention, backend=SDPBackend.CUDNN_ATTENTION)

PEERS: dict[str, Callable[..., Any]] = {
    "swiglu": _swiglu,
    "dynamic_quant": _dynamic_quant,
    "dequant_swiglu_quant": _dequant_swiglu_quant,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "sum": lambda x, axis=None: x.sum(axis),
    "mean": lambda x, axis=None: x.mean(axis),
    "max": lambda x, axis=(): x.amax(axis),
    "min": lambda x, axis=(): x.amin(axis),
    "var": lambda x, axis=None, correction=0: x.var(axis, correction=correction),
    "var_mean": lambda x, axis=None, correction=0: torch.var_mean(x, axis, correction=correction),
    "argmax": lambda x, axis=None: x.argmax(axis),
    "argmin": lambda x, axis=None: x.argmin(axis),
    "max_with_index": lambda x, axis: tuple(x.max(axis)),
    "min_with_index": lambda x, axis: tuple(x.min(axis)),
    "softmax": lambda x, axis=-1, **_precision: x.softmax(axis),
    "log_softmax": lambda x, axis=-1, **_precision: x.log_softmax(axis),
    "rms_norm": lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    "layer_norm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "batch_norm": lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    "add_rms_norm": _add_rms_norm,
    "add_rms_norm_quant": _add_rms_norm_quant,
    "matmul": lambda a, b, **_precision: a @ b.mT,
    "quant_matmul": _quant_matmul,
    "grouped_matmul": lambda a, b, group_ends: torch._grouped_mm(a, b.mT, group_ends),
    "w8a8_mlp": _w8a8_mlp,
    "rope": _rope,
    "attention": _attention,
    "paged_attention": _attention,
    "transpose": _transpose,
    "take": _take,
    "cast": lambda x, dtype: x.to(getattr(torch, dtype), copy=True),
    "silu": F.silu,
    "gelu": F.gelu,
}
# These are one call of a library, which compiling doesn't change.
_ONLY_EAGER = {"matmul", "grouped_matmul", "linear", "attention", "paged_attention"}


def peer_of(workload: AnyWorkload) -> Callable[..., Any] | None:
    """Return a function of the workload's tensors and options, if PyTorch has one."""
    if isinstance(workload, Linear):
        return _float8_linear if workload.dtype == "float8_e4m3fn" else None
    if workload.options.get("rotate") or workload.op == "moe":
        return None
    if not isinstance(workload, Mapping):
        return PEERS[workload.op]
    function = PEERS.get(workload.op) or getattr(torch, workload.op, None)
    if function is None:
        return None
    bound = workload.bind(function)
    return lambda precision=None, **arguments: bound(**arguments)  # noqa: ARG005


def runs_on(device: str) -> bool:
    """Return whether this PyTorch has the device."""
    return device == "cpu" or torch.cuda.is_available()


def _to_torch(array: Array, device: str) -> Tensor:
    data = torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))
    return data.to(device, copy=True)


def _replay(enqueue: Callable[[], None], replays: int) -> list[float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        enqueue()
    seconds = []
    for _ in range(replays):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        graph.replay()  # Keeps the GPU busy while the timed one is submitted.
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        seconds.append(start.elapsed_time(stop) / 1e3)
    return seconds


def arguments(tensors: dict[str, Array], device: str) -> dict[str, Tensor]:
    """Return a workload's tensors as its peer takes them."""
    if isinstance(weight := tensors.get("weight"), tw.Weight):
        codes, scale, _ = weight.unpack()
        tensors = tensors | {"weight": codes, "weight_scale": scale}
    placed = {name: _to_torch(array, device) for name, array in tensors.items()}
    if "weight_scale" in placed and "x_scale" in placed:  # cuBLAS wants a block's scales together.
        placed["x_scale"] = placed["x_scale"].mT.contiguous().mT
    if "v" in placed:
        placed = {name: one.transpose(1, 2).contiguous() for name, one in placed.items()}
    if "group_sizes" in placed:
        placed["group_ends"] = placed.pop("group_sizes").cumsum(0).int()
    return placed


def time_peers(
    workload: AnyWorkload,
    peer: Callable[..., Any],
    tensors: dict[str, Array],
    sets: int,
    device: str,
) -> tuple[float, float | None]:
    """Return the seconds of eager PyTorch, and of the best mode of torch.compile."""
    torch.set_num_threads(tw.get_num_threads())
    shared = arguments(tensors, device)
    inputs = [
        shared | {name: shared[name].clone() for name in workload.streamed & shared.keys()}
        for _ in range(sets)
    ]
    timer = Cpu().time if device == "cpu" else partial(time_graphs, _replay)

    def seconds(function: Callable[..., Any]) -> float:
        calls = [partial(function, **one, **workload.options) for one in inputs]
        return timer(calls, rested=isinstance(workload, Product | Attention))

    if workload.op in _ONLY_EAGER:
        return seconds(peer), None
    compiled = []
    for mode in ["default"] if device == "cpu" else ["default", "max-autotune-no-cudagraphs"]:
        torch.compiler.reset()
        compiled.append(seconds(torch.compile(peer, dynamic=False, mode=mode)))
    return seconds(peer), min(compiled)


def time_prepacked(tensors: dict[str, Array], sets: int) -> float:
    """Return the seconds of oneDNN's int8 `linear`, with prepacked weights and one scale for x."""
    torch.set_num_threads(tw.get_num_threads())
    given = arguments(tensors, "cpu")
    x = given["x"].view(torch.uint8)  # Its quickest form.
    scale = given["weight_scale"].flatten().float()
    rest = (scale, torch.zeros(len(scale), dtype=torch.int64), None, 1.0, 0, torch.bfloat16)
    product = torch.ops.onednn.qlinear_pointwise
    weights = [torch.ops.onednn.qlinear_prepack(given["weight"], x.shape) for _ in range(sets)]
    calls = [partial(product, x.clone(), 1.0, 0, one, *rest, "none", [], "") for one in weights]
    return Cpu().time(calls, rested=True)


def time_python_calls(device: str) -> tuple[float, float]:
    """Return the host's seconds for a tiny fused call with `out=`, and for `torch.mul(out=)`."""
    tensors = Workload("", "dequant_swiglu_quant", (1, 256), "int32").tensors()
    x, smooth, weights, rows = (_to_torch(array, device) for array in tensors.values())
    out = tw.dequant_swiglu_quant(x)
    product = torch.empty_like(weights)

    def ours() -> None:
        tw.dequant_swiglu_quant(
            x, weight_scale=weights, activation_scale=rows, smooth_scale=smooth, out=out
        )

    def theirs() -> None:
        torch.mul(weights, weights, out=product)

    def seconds(call: Callable[[], None], count: int = 500) -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    rounds = [(seconds(ours), seconds(theirs)) for _ in range(21)]
    ours_seconds, theirs_seconds = map(statistics.median, zip(*rounds, strict=True))
    return ours_seconds, theirs_seconds
