"""Device selection, and the device-resident loop on a mock accelerator and on CPU tensors."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import graphcf
from graphcf.data.synthetic import synthetic_split
from graphcf.errors import ConfigError, ResourceError
from graphcf.ops.backend import select_backend, use_backend
from graphcf.runtime.devices import require_device_memory, select_device, use_training_device
from tests.lora_ncl.helpers import PAPER_MODELS, fit_model


def use_second_device():
    from tests import second_device  # it takes seconds to import

    return second_device.use_second_device()


def fit_on_device(name, device, epoch_count=2, **run_fields):
    """On the CPU, use the back end that the mock accelerator gets."""
    overrides = ["trainer.batch_size=600", f"device={device}", f"trainer.max_epochs={epoch_count}"]
    with use_second_device() if device == "auto" else use_backend("reference"):
        return fit_model(*PAPER_MODELS[name], *overrides, **run_fields)


def assert_embeddings_match(actual, expected):
    for field in ("users", "items", "history"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=2e-4)


@pytest.mark.slow
def test_mock_accelerator_rejects_mixed_devices():
    with use_second_device() as device:
        tensor = torch.ones(3, device=device)
        assert (tensor * torch.tensor(2)).cpu().tolist() == [2, 2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            tensor + torch.ones(3)
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(3)[tensor.long()]
        with pytest.raises(RuntimeError, match="another device"):
            torch.rand(3, generator=torch.Generator("cpu"), device=device)
        with pytest.raises((RuntimeError, TypeError)):
            tensor.numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_training_on_second_device_matches_cpu(name):
    actual, run = fit_on_device(name, "auto")
    assert run.model_metadata["device"] == "meta"
    assert_embeddings_match(actual, fit_on_device(name, "cpu")[0])
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize("devices", [("cpu", "auto"), ("auto", "cpu")])
def test_run_resumes_on_other_device(devices, tmp_path):
    for epoch, device in enumerate(devices, 1):
        actual, run = fit_on_device("lora_ncl", device, epoch, checkpoint=tmp_path / "state.pt")
    expected, expected_run = fit_on_device("lora_ncl", "cpu")
    assert_embeddings_match(actual, expected)
    for name in ("loss/bpr", "loss/prototype", "drift/users"):
        expected_value = expected_run.history.epochs[1][name]
        assert run.history.epochs[1][name] == pytest.approx(expected_value, rel=1e-2)


@pytest.mark.slow
def test_device_resident_loop_reaches_cpu_accuracy():
    split = synthetic_split(500, 200, 12_000)
    overrides = ["model=ncl", "model.warmup_epochs=2", "model.prototypes=10"]
    overrides += ["trainer.learning_rate=0.03", "trainer.batch_size=1000", "trainer.max_epochs=12"]
    scores = {}
    for backend in ("cpu", "reference"):
        with use_backend(backend):
            _, run = fit_model(*overrides, split=split)
        scores[backend] = [epoch["valid/ndcg@10"] for epoch in run.history.epochs]
    assert max(scores["cpu"]) > 1.3 * scores["cpu"][0]
    assert max(scores["reference"]) == pytest.approx(max(scores["cpu"]), rel=0.05)


def test_backend_follows_device_unless_forced():
    assert select_backend(torch.ones(1)) == "cpu"
    assert select_backend(torch.device("meta")) == "reference"
    with use_backend("reference"):
        assert select_backend(torch.ones(1)) == "reference"


def test_triton_is_opt_in_and_checks_gpu(monkeypatch):
    monkeypatch.delenv("GRAPHCF_TRITON", raising=False)
    assert select_backend(torch.device("cuda")) == "reference"
    monkeypatch.setenv("GRAPHCF_TRITON", "yes")
    with pytest.raises(ConfigError, match="expected 0 or 1"):
        select_backend(torch.device("cuda"))
    pytest.importorskip("triton")
    monkeypatch.setenv("GRAPHCF_TRITON", "1")
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (device.index, 0))
    with pytest.raises(ResourceError, match=r"cuda:7 has \(7, 0\)"):
        select_backend(torch.device("cuda:7"))
    assert select_backend(torch.device("cuda:80")) == "cuda"


@pytest.mark.parametrize(
    ("gpu_count", "setting", "expected"),
    [
        (0, "auto", "cpu"),
        (2, "auto", "cuda"),
        (2, "cpu", "cpu"),
        (2, "cuda:1", "cuda:1"),
        (2, "cuda:2", "finds only cuda:0, cuda:1"),
        (0, "cuda", "finds no GPU"),
    ],
)
def test_select_device(gpu_count, setting, expected):
    mocks = {"is_available": lambda: gpu_count > 0, "device_count": lambda: gpu_count}
    with patch.multiple("torch.cuda", **mocks), patch("torch.backends.cuda.is_built", lambda: True):
        if " " not in expected:
            assert select_device(setting) == torch.device(expected)
        else:
            with pytest.raises(ResourceError, match=expected):
                select_device(setting)


@pytest.mark.parametrize(("device", "hint"), [("cuda:99", "device=auto"), ("gpu", "cuda:1")])
@pytest.mark.parametrize("model", ["lightgcn", "popularity"])
def test_absent_device_fails_before_run_starts(model, device, hint, tmp_path):
    with pytest.raises(graphcf.UserError, match=f"device={device}.*{hint}"):
        graphcf.train(model, device=device, folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_memory_estimate_counts_free_and_cached_device_memory():
    mocks = {
        "mem_get_info": lambda _: (2e9, 8e9),
        "memory_reserved": lambda _: 3e9,
        "memory_allocated": lambda _: 2e9,
    }
    with patch.multiple("torch.cuda", **mocks):
        require_device_memory(torch.device("cuda"), 3e9, "Training", "")
        with pytest.raises(ResourceError, match=r"3\.1 GB of memory and cuda has 3\.0 GB"):
            require_device_memory(torch.device("cuda"), 3.1e9, "Training", "")


@pytest.mark.slow
def test_out_of_memory_error_names_settings():
    with (
        pytest.raises(ResourceError, match=r"embedding\.size.*device=cpu"),
        use_training_device(torch.device("cuda")),
    ):
        raise torch.OutOfMemoryError
    assert not torch.are_deterministic_algorithms_enabled()
