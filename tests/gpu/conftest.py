import pytest


@pytest.fixture(autouse=True)
def enable_triton(monkeypatch):
    monkeypatch.setenv("GRAPHCF_TRITON", "1")
