"""The build fetches what isn't installed, with each CMake on the PATH. Nothing leaves the disk."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

CMAKES = sorted(
    {
        Path(found).resolve()
        for path in os.get_exec_path()
        if (found := shutil.which("cmake", path=path))
    }
)
pytestmark = pytest.mark.parametrize("cmake", CMAKES, ids=str)

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user NONE)
include({root}/cmake/fetch.cmake)
tilewright_depend(widget {url} {sha256} "libwidget-dev" 2)
tilewright_depend_on_headers(gadget {url} {sha256} "libgadget-dev" widget.h NEW_FEATURE)
get_property(is_system DIRECTORY ${{widget_SOURCE_DIR}} PROPERTY SYSTEM)
file(READ ${{GADGET_INCLUDE_DIR}}/widget.h header)
if(TARGET widget AND is_system)
  message(STATUS "has the target, and ${{header}}")
endif()
"""


def configure(cmake, source, build, *options):
    done = subprocess.run(
        [cmake, "-S", source, "-B", build, *options], capture_output=True, text=True, check=False
    )
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.fixture
def archive(tmp_path):
    """A made-up library's release, beside a project that depends on it."""
    source = tmp_path / "widget-2"
    (source / "include").mkdir(parents=True)
    (source / "include/widget.h").write_text("NEW_FEATURE")
    (source / "CMakeLists.txt").write_text("add_library(widget INTERFACE)")
    path = Path(shutil.make_archive(tmp_path / "v2", "gztar", tmp_path, source.name))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    project = PROJECT.format(root=ROOT, url=path.as_uri(), sha256=sha256)
    (tmp_path / "CMakeLists.txt").write_text(project)
    return path


@pytest.mark.usefixtures("archive")
def test_what_is_missing_or_too_old_is_fetched(cmake, tmp_path):
    (tmp_path / "old/include").mkdir(parents=True)
    (tmp_path / "old/include/widget.h").write_text("OLD")
    status, told = configure(cmake, tmp_path, tmp_path / "b", f"-DCMAKE_PREFIX_PATH={tmp_path}/old")
    assert status == 0, told
    assert "has the target, and NEW_FEATURE" in told


def test_a_failed_download_says_what_to_do(cmake, tmp_path, archive):
    saved = archive.rename(tmp_path / "widget-v2.tar.gz")
    status, told = configure(cmake, tmp_path, tmp_path / "b")
    assert status != 0
    assert "Install libwidget-dev" in told
    assert f"save {archive.as_uri()} as FOLDER/{saved.name}" in told
    assert list((tmp_path / "b/archives").iterdir()) == []

    shutil.copy(saved, tmp_path / "gadget-v2.tar.gz")
    status, told = configure(cmake, tmp_path, tmp_path / "b", f"-DTILEWRIGHT_ARCHIVES={tmp_path}")
    assert status == 0, told
    assert "has the target" in told


@pytest.mark.skipif(not Path(sys.prefix, "include/hwy").exists(), reason="not make's environment")
def test_the_project_configures(cmake, tmp_path):
    """With CUDA, if nvcc is there."""
    status, told = configure(cmake, ROOT, tmp_path, f"-DCMAKE_PREFIX_PATH={sys.prefix}")
    assert status == 0, told


def test_another_archive_than_the_pinned_one_is_refused(cmake, tmp_path):
    (tmp_path / "hwy-1.4.0.tar.gz").write_text("A proxy's page of errors")
    options = [
        "TILEWRIGHT_CUDA=OFF",
        "CMAKE_DISABLE_FIND_PACKAGE_hwy=ON",
        f"TILEWRIGHT_ARCHIVES={tmp_path}",
    ]
    status, told = configure(cmake, ROOT, tmp_path / "b", *(f"-D{option}" for option in options))
    assert status != 0
    assert "hwy-1.4.0.tar.gz isn't the pinned release" in told
    assert "install Highway 1.2 or later" in told


def test_an_nvcc_that_is_too_old_is_named(cmake, tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'")
    nvcc.chmod(0o755)
    status, told = configure(cmake, ROOT, tmp_path / "b", f"-DCMAKE_CUDA_COMPILER={nvcc}")
    assert status != 0
    assert "is release 11.8, and the CUDA back end needs 12.5 or later" in told
