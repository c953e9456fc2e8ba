"""Writes a folder with a call's kernels, their launcher and a test, to copy to an NPU machine."""

from collections.abc import Mapping
from pathlib import Path

from tilewright._core import ArgumentError, Plan
from tilewright._golden import inputs
from tilewright._golden.calls import Call
from tilewright._json import to_json
from tilewright._triton import source, trial
from tilewright._triton.calls import program_for
from tilewright._triton.program import Program
from tilewright._writing import staged_folder

_LAUNCHER = '''

def {op}({parameters}) -> Any:
    """Return {outputs}."""
    import kernel

    outputs = run(kernel.PROGRAM, kernel, {{{inputs}}})
    return {results}
'''


def _launcher(program: Program) -> str:
    return _LAUNCHER.format(
        op=program["op"],
        parameters=", ".join(f"{name}: Any" for name in program["inputs"]),
        inputs=", ".join(f'"{name}": {name}' for name in program["inputs"]),
        outputs=", ".join(program["outputs"]),
        results=", ".join(f'outputs["{name}"]' for name in program["outputs"]),
    )


def _check_free(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ArgumentError(f"{folder}: exists, and is no empty folder. Name another --out")


def emit(
    call: Call, target: str, out: Path, *, pin: Mapping[str, int], seed: int, arithmetic: str
) -> tuple[Program, Plan]:
    """Write the folder whole or not at all. It never replaces one, whose kernel may be edited."""
    program, plan = program_for(call.op, call.without_data().arguments, target, pin)
    files = {"kernel.py": source.kernel_file(program), "plan.json": to_json(plan.to_dict()) + "\n"}
    for name in ("launch.py", "interpreter.py", "test_kernel.py"):
        text = (Path(__file__).parent / "standalone" / name).read_text("utf-8")
        files[name] = text.replace("tilewright._triton.standalone.", "")
    files["launch.py"] += _launcher(program)
    with staged_folder(out, _check_free) as folder:
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
        draw = inputs.drawing(call, seed)
        trial.write_golden(call, draw, folder, seed=seed, arithmetic=arithmetic)
    return program, plan
