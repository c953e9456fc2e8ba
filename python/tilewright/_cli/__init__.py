"""The command line. Its modules read options and print; the work is done elsewhere."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._cli import audit, bench, demo, golden, kernels, models, plan, verify
from tilewright._cli.endings import Commands, guarding_streams
from tilewright._cli.output import say

app = typer.Typer(
    cls=Commands,
    help="Quantized LLM inference, with the same bits on CPU and GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    models.generate,
    models.recheck,
    models.score,
    models.quantize,
    demo.demo,
    bench.bench,
    plan.plan,
    plan.check,
    plan.replay,
    kernels.emit,
    kernels.compile,
    kernels.try_kernels,
    golden.golden,
    verify.verify,
    audit.audit,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"tilewright {tw.__version__}")
        raise typer.Exit


def _print_cmake_dir(is_asked: bool) -> None:
    if is_asked:
        say(str(Path(tw.__file__).parent / "lib/cmake/tilewright"))
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    _cmake_dir: Annotated[
        bool,
        typer.Option(
            "--cmake-dir",
            callback=_print_cmake_dir,
            help="Print where CMake finds the C++ library.",
        ),
    ] = False,
    instruction_set: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use lesser CPU instructions, such as avx2.")
    ] = None,
) -> None:
    if instruction_set is not None:
        tw.set_instruction_set(instruction_set)


def main() -> None:
    """Exit with 0 on success, 1 if a result is wrong, and 2 for input that can't be used."""
    with guarding_streams(), warnings.catch_warnings():
        # A plot has a box for each character of a name that its font lacks.
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        app(prog_name="tilewright")
