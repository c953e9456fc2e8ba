"""Writes a model's folder, in the format of docs/checkpoints.md, and hashes its weights."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._core import ArgumentError
from tilewright._json import to_json
from tilewright._model import formats
from tilewright._model.checkpoint import INDEX, Progress
from tilewright._model.linears import FLOATS, Linear
from tilewright._model.weights import EMBEDDING, HEAD, Weights
from tilewright._writing import staged_folder

# A file's tensors are all in memory while it is written.
_SHARD_BYTES = 1 << 29
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "float8_e4m3fn").view(np.uint8)


def _in_pairs(linear: Linear) -> Array:
    bits = linear.codes.view(np.uint8)
    if linear.format == "int4":
        codes = bits + np.uint8(8)
    else:
        codes = np.searchsorted(_E2M1, np.arange(256) & 127).astype(np.uint8)[bits] | bits >> 7 << 3
    codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
    return codes[:, ::2] | codes[:, 1::2] << 4


def parts_of(linear: Linear) -> dict[str, Array | None]:
    """Return the tensors that a layer is stored as, by the ends of their names."""
    if linear.scale is None:
        return {"weight": linear.codes, "bias": linear.bias}
    narrow = (linear.scale.astype(dtype) for dtype in FLOATS)
    with np.errstate(over="ignore"):
        scale = next(one for one in narrow if (one == linear.scale).all())
    return {
        "codes": _in_pairs(linear) if linear.format in ("int4", "mxfp4") else linear.codes,
        "scale": scale,
        "input_scale": None if linear.input_scale is None else np.float32(linear.input_scale)[None],
    } | {name: getattr(linear, name) for name in ("zero", "bias", "order", "smooth_scale")}


def _tensors(
    weights: Weights, linears: dict[str, Any], progress: Progress | None, *, by_row: bool = False
) -> Iterator[tuple[str, Array]]:
    """Yield what is stored, and describe each quantized layer in `linears`."""
    for name, given in weights.on_host(progress):
        if not isinstance(given, Linear):
            yield name, np.ascontiguousarray(given)
            continue
        one = given.with_scales_by_row() if by_row else given
        if one.scale is not None:
            block = [1, one.block] if isinstance(one.block, int) else one.block
            linears[name] = {
                "format": one.format,
                "block": block,
                "rotated": one.rotated,
                "keeps_floats": one.keeps_floats,
            }
        elif name == HEAD and weights.config.is_tied and _is_embedding(one.codes, weights):
            continue
        parts = parts_of(one).items()
        yield from (
            (f"{name}.{part}", np.ascontiguousarray(array))
            for part, array in parts
            if array is not None
        )


def _is_embedding(values: Array, weights: Weights) -> bool:
    return np.array_equal(values.view(np.uint8), weights.tensor_on_host(EMBEDDING).view(np.uint8))


def digest_of(weights: Weights, progress: Progress | None = None) -> str:
    """Return a SHA-256 of the weights and the config's mathematics. Any device gives the same."""
    digest, linears = hashlib.sha256(), dict[str, Any]()
    for name, array in _tensors(weights, linears, progress, by_row=True):  # As ranks may have them.
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.view(np.uint8).data)
    digest.update(json.dumps([weights.config.mathematics(), linears], sort_keys=True).encode())
    return digest.hexdigest()


def _guarded(tensors: Iterator[tuple[str, Array]]) -> Iterator[tuple[str, Array]]:
    """transformers would give a layer with no `weight` a random one. It refuses an empty one."""
    for name, array in tensors:
        yield name, array
        if name.endswith("o_proj.codes"):
            yield name.removesuffix("codes") + "weight", np.empty(0, "float32")


def _shards(tensors: Iterator[tuple[str, Array]]) -> Iterator[dict[str, Array]]:
    shard: dict[str, Array] = {}
    for name, array in tensors:
        if shard and sum(one.nbytes for one in shard.values()) + array.nbytes > _SHARD_BYTES:
            yield shard
            shard.clear()
        shard[name] = array
    yield shard


def _write_shard(shard: Mapping[str, Array], path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file(dict(shard), path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from error


def check_is_free(folder: Path) -> None:
    """Raise unless a folder is new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArgumentError(f"{folder}: exists. A model is saved only to a new or an empty folder")
    if folder.resolve() == Path.cwd():
        raise ArgumentError(f"{folder}: is the current folder. Name a new one")


def save(
    weights: Weights, side_files: Mapping[str, bytes], folder: Path, progress: Progress | None
) -> None:
    """Write a folder, whole or not at all."""
    if weights.ranks and weights.ranks.rank > 0:
        for _ in _tensors(weights, {}, progress):  # The first rank needs this one's share.
            pass
        return
    with staged_folder(folder, check_is_free) as new:
        places, linears, size = dict[str, str](), dict[str, Any](), 0
        for number, shard in enumerate(_shards(_guarded(_tensors(weights, linears, progress))), 1):
            name = f"model-{number:05}.safetensors"
            _write_shard(shard, new / name)
            places |= dict.fromkeys(shard, name)
            size += sum(one.nbytes for one in shard.values())
        own = {
            "quant_method": formats.METHOD,
            "format_version": formats.FORMAT_VERSION,
            "linears": linears,
        }
        outdated = ("compression_config", "torch_dtype")
        config = {name: one for name, one in weights.config.stored.items() if name not in outdated}
        config |= {"dtype": weights.dtype, "quantization_config": own}
        texts = {
            "config.json": config,
            INDEX: {"metadata": {"total_size": size}, "weight_map": places},
        }
        for name, data in (
            {name: to_json(one).encode() for name, one in texts.items()} | dict(side_files)
        ).items():
            (new / name).write_bytes(data)
        for path in new.iterdir():
            path.chmod((new / INDEX).stat().st_mode)  # The library's files are private.
            with path.open("rb") as file:
                os.fsync(file.fileno())
