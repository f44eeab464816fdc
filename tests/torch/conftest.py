"""Tests take PyTorch from a fixture, so that each is reported as skipped where there is none."""

import gc

import pytest


@pytest.fixture(scope="session")
def stock_torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def installed_torch(stock_torch):
    if not stock_torch.cuda.is_available():
        pytest.skip("needs a GPU")
    import stowage.torch

    stowage.torch.install()
    stock_torch.cuda.init()
    return stock_torch


@pytest.fixture
def torch(installed_torch):
    """PyTorch on Stowage, with an empty cache, and GPU tensors by default."""
    torch = installed_torch
    gc.collect()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    with torch.device("cuda"):
        yield torch
    torch.cuda.synchronize()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.memory._record_memory_history(None)
