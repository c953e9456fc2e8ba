"""An Ascend plan as C structures: their header, and the bytes that a kernel reads."""

import re
from typing import Any

import numpy as np

from tilewright._core import ArgumentError, Plan

VERSION = 1
_SPLIT = "tiles tiles_per_core full_cores tail_core_tiles"
_BLOCKS = "realCoreNum blkFactor blkTailFactor fullCoreNum packedCoreNum packedTailFactor"
# Each structure's usual type, and its fields. A field is NAME, NAME[COUNT] or NAME:TYPE.
_LAYOUTS = {
    "TCubeTiling": (
        "int32",
        """usedCoreNum M N Ka Kb singleCoreM singleCoreN singleCoreK baseM baseN baseK depthA1
        depthB1 stepM stepN isBias transLength iterateOrder shareMode shareL1Size shareL0CSize
        shareUbSize batchM batchN singleBatchM singleBatchN stepKa stepKb depthAL1CacheUB
        depthBL1CacheUB dbL0A dbL0B dbL0C ALayoutInfoB ALayoutInfoS ALayoutInfoN ALayoutInfoG
        ALayoutInfoD BLayoutInfoB BLayoutInfoS BLayoutInfoN BLayoutInfoG BLayoutInfoD CLayoutInfoB
        CLayoutInfoS1 CLayoutInfoN CLayoutInfoG CLayoutInfoS2 BatchNum mxTypePara""",
    ),
    "TilingHeader": ("int32", "cubeTiling:TCubeTiling mTotalCnt nTotalCnt totalBlock reserved"),
    "L2cacheTilePara": ("uint32", "mTileCntL2 nTileCntL2 mTileBlock nTileBlock calOrder"),
    "MultiBatchInfo": (
        "uint32",
        "batchUsedCoreNum iterBatch biasWithBatch mOri batchTileBlock aBatch bBatch",
    ),
    "MatmulTilingData": (
        "int64",
        f"""M N Ka Kb transA transB lda ldb singleCoreM singleCoreN singleCoreK baseM baseN baseK
        depthA1 depthB1 stepM stepN stepKa stepKb dbL0A dbL0B dbL0C mTotalCnt nTotalCnt mBaseTail
        nBaseTail serpentine stagger resident_b slices slice_length slices_per_tile atomic_mode
        epilogue_rows isHf32 enUnitFlag VEC_ND2NZ a_batch[4] b_batch[4] c_batch[4] {_SPLIT}""",
    ),
    "CopyParams": (
        "int64",
        """blockLen blockCount blockSrcStride blockDstStride loop1Size loop1SrcStride loop1DstStride
        loop2Size loop2SrcStride loop2DstStride""",
    ),
    "TransposeTilingData": (
        "int64",
        f"""tilingKey inCutIndex inUbFactor inTailFactor outCutIndex outUbFactor outTailFactor
        {_BLOCKS} ubAxesCnt inUbAxes[8] outUbAxes[8] ubPerm[8] blkAxesCnt blkAxes[8]
        blkAxesInAOffset[8] blkAxesOutAOffset[8] copyIn:CopyParams copyOut:CopyParams""",
    ),
    "ReduceOpTilingData": (
        "int64",
        """factorACntPerCore factorATotalCnt ubFactorA factorRCntPerCore factorRTotalCnt ubFactorR
        groupR outSize basicBlock resultBlock coreNum useNddma shape[8] stride[8]""",
    ),
    "ArgMaxTilingData": (
        "int64",
        f"""aSize rSize nextASize cutASize cutRSize cutNextASize {_BLOCKS} tilingKey aRaMode
        workSpaceSize""",
    ),
    "NormTilingData": (
        "int64",
        """num_row num_col num_col_align block_factor row_factor ub_factor reduce_mask
        epsilon:float32 avg_factor:float32""",
    ),
    "SoftmaxTilingData": (
        "int64",
        "a totalA1Len totalA0Len r rAligned ubFactor aBlockFactor tilesPerCore rLoopCount",
    ),
    "QuantTilingData": (
        "int64",
        f"""rows span spans_per_row rows_per_tile segment row_tiles tail_rows segments tail_segment
        {_SPLIT}""",
    ),
    "ElementwiseTilingData": (
        "int64",
        f"""axes size[8] y_stride[8] a_stride[8] b_stride[8] c_stride[8] lines_per_tile segment
        line_tiles tail_lines segments tail_segment {_SPLIT}""",
    ),
}


def _fields(structure: str) -> list[tuple[str, str, int]]:
    """Return each field's name, its type, and its count, which is 0 if it is no array."""
    usual, text = _LAYOUTS[structure]
    found = re.findall(r"(\w+)(?:\[(\d)\])?(?::(\w+))?", text)
    return [(name, own or usual, int(count or 0)) for name, count, own in found]


def _values(plan: Plan) -> dict[str, dict[str, Any]]:
    """Return the structures of a plan's family, each with the values that it draws on."""
    described = plan.to_dict()
    if "format_version" not in described or "route" in described:
        raise ArgumentError(
            f"{plan.op} on {plan.target} has no tiling structure, which only Ascend C kernels take"
        )
    tiling, vendor = described["tiling"], described["tiling_data"]
    if "mTotalCnt" not in tiling:
        own = "QuantTilingData" if "span" in tiling else "ElementwiseTilingData"
        return dict(vendor or {own: tiling})
    cube = vendor.get("TCubeTiling", {})
    values = tiling | cube | {f"cubeTiling.{name}": value for name, value in cube.items()}
    values |= {
        "totalBlock": tiling["mTotalCnt"] * tiling["nTotalCnt"],
        "mOri": values["M"],
        "iterBatch": tiling["batchUsedCoreNum"],
        "batchTileBlock": tiling["iterBatch"],
    }
    first = ["TCubeTiling", "TilingHeader"] if cube else []
    return dict.fromkeys([*first, "L2cacheTilePara", "MultiBatchInfo", "MatmulTilingData"], values)


def _packed(structure: str, values: dict[str, Any], prefix: str = "") -> bytes:
    parts = []
    for name, kind, count in _fields(structure):
        key = prefix + name
        if kind in _LAYOUTS:
            parts.append(_packed(kind, values, f"{key}."))
            continue
        items = [values.get(f"{key}[{i}]", values.get(f"{key}_{i}", 0)) for i in range(count)]
        absent = int(name in ("blockCount", "loop1Size", "loop2Size"))
        try:
            parts.append(np.array(items or values.get(key, absent), kind).tobytes())
        except OverflowError as error:
            raise ArgumentError(f"{structure}.{key} doesn't fit its {kind}") from error
    return b"".join(parts)


def tiling_bytes(plan: Plan) -> dict[str, bytes]:
    """Return each of an Ascend plan's structures by name, as `tiling_header` lays it out."""
    return {name: _packed(name, values) for name, values in _values(plan).items()}


def tiling_header(plan: Plan) -> str:
    """Return a C header for an Ascend plan's structures. It serves all plans of their family."""
    lines = [
        "/* Tiling structures, as Tilewright writes them: little-endian, with no padding. */",
        "#include <stdint.h>",
        f"#define TILEWRIGHT_TILING_VERSION {VERSION}",
    ]
    names = [*_values(plan)]
    inner = [kind for name in names for _, kind, _ in _fields(name) if kind in _LAYOUTS]
    for structure in dict.fromkeys([*inner, *names]):
        guard = f"TILEWRIGHT_HAS_{structure}"
        lines += ["", f"#ifndef {guard}", f"#define {guard}", f"typedef struct {structure} {{"]
        for name, kind, count in _fields(structure):
            spelled = kind if kind in _LAYOUTS else "float" if kind == "float32" else f"{kind}_t"
            lines.append(f"  {spelled} {name}{f'[{count}]' if count else ''};")
        lines += [f"}} {structure}; /* {len(_packed(structure, {}))} bytes */", "#endif"]
    return "\n".join([*lines, ""])
