"""Runs clang-tidy on every C++ and CUDA source file.

Usage: python tests/tidy.py [--analyzer] BUILD_FOLDER [FILE...]

With --analyzer it runs clang's static analyzer, in place of the checks of .clang-tidy.

Files that the build compiles with the host compiler take its flags. clang can't read nvcc's, and
some files aren't in every build, so those take flags from here.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FLAGS = ["-std=c++20", f"-I{ROOT}/include", f"-I{ROOT}/src", f"-isystem{sys.prefix}/include"]
NOT_FOR_CUDA = [
    "modernize-avoid-c-arrays",  # Registers are C arrays, whose loops must be unrolled.
    "modernize-loop-convert",
    "modernize-use-designated-initializers",  # For float4 and its kind.
    "misc-const-correctness",  # It doesn't see that inline PTX writes its outputs.
    "readability-implicit-bool-conversion",  # Warp votes take and give int.
    "bugprone-dynamic-static-initializers",  # It takes `extern __shared__` for one.
    "bugprone-multi-level-implicit-pointer-conversion",  # Shared memory holds pointers too.
]
# CuTe asks for nvcc's version, which clang doesn't give.
FOR_CUTE = ["-DCUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED", "-D__CUDACC_VER_MAJOR__=12"]
# The static analyzer explores up to 225,000 steps in each instance of a template, and a file of
# kernels has many. At that depth those files take half of its time, so they get a ninth.
FOR_KERNELS = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"]


def command_for(path, build, compiled, analyzes):
    start = ["clang-tidy", "--quiet", str(path)]
    if analyzes:
        start.append("--checks=-*,clang-analyzer-*")
        if path.stem.endswith("kernels"):
            start += [f"--extra-arg={flag}" for flag in FOR_KERNELS]
    elif path.suffix == ".cu" or '.cuh"' in path.read_text():
        start.append("--checks=" + ",".join(f"-{check}" for check in NOT_FOR_CUDA))
    if path.suffix == ".cpp" and path in compiled:
        return [*start, f"-p={build}", "--extra-arg=-Wno-unused-command-line-argument"]
    nvcc = shutil.which("nvcc")
    if nvcc is None and ("cuda" in path.parts or path.suffix == ".cu"):
        return None
    if path.suffix == ".cpp":
        return [*start, "--", *FLAGS]
    toolkit = Path(nvcc).resolve().parent.parent
    return [
        *start,
        "--",
        *FLAGS,
        f"--cuda-path={toolkit}",
        f"-isystem{toolkit}/include/cccl",
        "--cuda-gpu-arch=sm_90a",
        "--cuda-device-only",
        *(FOR_CUTE if "sm90" in path.parts else []),
        "-Wno-unknown-cuda-version",
    ]


def main(*words):
    analyzes = "--analyzer" in words
    build, *names = (word for word in words if word != "--analyzer")
    entries = json.loads((Path(build) / "compile_commands.json").read_text())
    compiled = {Path(entry["file"]) for entry in entries}
    paths = [Path(name).resolve() for name in names] or [
        path
        for folder in ("src", "python", "tests", "examples")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".cpp", ".cu")
    ]

    def passes(path):
        if (command := command_for(path, build, compiled, analyzes)) is None:
            print(f"{path}: skipped, as there is no nvcc")
            return True
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, paths)).count(False)
    print(f"clang-tidy: {len(paths)} files, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
