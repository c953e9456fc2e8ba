"""Takes a Triton kernel through Huawei's compilers as far as they go without CANN and a device.

Python -> Triton IR -> linalg (triton-ascend) -> HIVM, with addresses and events (AscendNPU IR)
"""

import contextlib
import io
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ascendnpuir
from triton._C.libtriton import ir
from triton.backends.ascend import compiler
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.errors import TritonError

from tilewright import _core
from tilewright._triton import hivm
from tilewright._triton.program import Program, options_for

POINTERS = {
    "bool": "*i1",
    "float16": "*fp16",
    "bfloat16": "*bf16",
    "float32": "*fp32",
    **{f"int{bits}": f"*i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"*u{bits}" for bits in (8, 16, 32, 64)},
}
_TOOLS = Path(ascendnpuir.__file__).parent / "bin"
# A launch on a device passes the same.
_FLAGS = (
    "auto-multi-buffer",
    "auto-bind-sub-block",
    "hfusion-compile",
    "hivm-compile",
    "triton-kernel-compile",
)
_MOST_SECONDS = 120


def _source(kernel: Any, pointers: Mapping[str, str], values: Mapping[str, Any]) -> Any:
    """Specializes as a launch does, for which None and 1 are constants too."""
    signature, constants = {}, {}
    for parameter in kernel.params:
        name = parameter.name
        if name in pointers:
            signature[name] = POINTERS[pointers[name]]
            continue
        value = values[name]
        is_one = type(value) is int and value == 1 and not parameter.do_not_specialize
        if parameter.is_constexpr or value is None or is_one:
            constants[name] = value
        else:
            signature[name] = parameter.annotation_type or kernel._type_of(kernel._key_of(value))
    return ASTSource(kernel, signature, constants)


def _to_linalg(source: Any, soc: str, settings: dict[str, bool]) -> str:
    backend = compiler.AscendBackend(GPUTarget("npu", soc, 0))
    options = backend.parse_options(settings)
    context = ir.context()
    ir.load_dialects(context)
    module = source.make_ir(options, backend.get_codegen_implementation(), {}, context)
    metadata = dict(vars(options))
    module = compiler.make_ttir(module, metadata, options)
    linalg = compiler.ttir_to_linalg(module, metadata, options, named_ops=True)
    return str(compiler._parse_linalg_metadata(linalg, metadata)[0])


def _to_hivm(linalg: str, soc: str) -> tuple[str | None, str]:
    """The compiler always ends in failure, as its last step is CANN's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(linalg, "utf-8")
        flags = [f"--target={soc}", *(f"--enable-{flag}=true" for flag in _FLAGS)]
        messages = subprocess.run(
            [
                _TOOLS / "bishengir-compile",
                "kernel.mlir",
                *flags,
                "--save-temps=ir",
                "-o",
                "kernel",
            ],
            cwd=folder,
            env=os.environ | {"PATH": f"{_TOOLS}{os.pathsep}{os.environ.get('PATH', '')}"},
            capture_output=True,
            errors="replace",
            timeout=_MOST_SECONDS,
            check=False,
        ).stderr
        result = Path(folder, "ir/module.hivm.opt.mlir")
        return result.read_text("utf-8") if result.exists() else None, messages


def lower(
    kernel: Any, pointers: Mapping[str, str], values: Mapping[str, Any], target: str
) -> hivm.Lowered:
    """Lower one kernel, given each pointer's dtype and every other parameter's value."""
    name, soc = kernel.__name__, _core.ascend_chip(target)[0]
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # Triton-Ascend prints its own state.
            linalg = _to_linalg(_source(kernel, pointers, values), soc, options_for(target))
        return hivm.read(name, *_to_hivm(linalg, soc))
    except TritonError as error:
        while isinstance(error.__cause__, TritonError):
            error = error.__cause__
        lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")]
        return hivm.Lowered(name, error=": ".join(lines[-2:]))
    except subprocess.CalledProcessError as error:
        return hivm.Lowered(name, error=hivm.cause_in(error.stderr.decode(errors="replace")))
    except subprocess.TimeoutExpired:
        return hivm.Lowered(name, error=f"the compiler took over {_MOST_SECONDS} seconds")


def lower_program(program: Program, kernels: Any, target: str) -> Iterator[hivm.Lowered]:
    """Lower each launch. `kernels` has the program's functions as attributes."""
    specs = program["inputs"] | program["outputs"] | program["workspaces"]
    for launch in program["launches"]:
        pointers = {parameter: specs[name][0] for parameter, name in launch["tensors"].items()}
        values = dict(launch["values"])
        if "FUNCTION" in values:
            values["FUNCTION"] = getattr(kernels, values["FUNCTION"])
        yield lower(getattr(kernels, launch["kernel"]), pointers, values, target)
