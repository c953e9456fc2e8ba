"""`run` calls an operator on NumPy data, on each device, with hostile outputs."""

import numpy as np
import pytest
import torch
from support import Runner

import tilewright as tw


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        tw.cuda_device_count() and torch.cuda.is_available()
    ):
        pytest.skip("no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def run(device):
    return Runner(device)


@pytest.fixture(params=tw.instruction_sets())
def instruction_set(request):
    tw.set_instruction_set(request.param)
    yield
    tw.set_instruction_set(tw.instruction_sets()[0])


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = tw.get_num_threads()
    yield tw.set_num_threads
    tw.set_num_threads(before)


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    """Works in an empty folder, where `bench` checks on the CPU as usual but times nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tw, "cuda_device_count", lambda: 0)
    monkeypatch.setattr("tilewright._bench.report.keep_freed_memory_warm", lambda: None)
    monkeypatch.setattr("tilewright._bench.devices.Cpu.copy_speed", 1e9)
    monkeypatch.setattr("tilewright._bench.devices.Cpu.time", lambda *_, **__: 1e-6)
