"""What can be verified about the GPU path on a machine that has no GPU."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from graphcf.ops.adam import Adam
from graphcf.ops.backend import use_backend
from graphcf.ops.gather import gather_mean_row_groups
from graphcf.ops.softmax import compute_info_nce, compute_log_sum_exp
from graphcf.ops.sparse import SparseMatrix
from lora_ncl.models.lightgcn import LightGCN
from tests.gpu.helpers import record_launches, trace_step
from tests.lora_ncl.helpers import PAPER_MODELS, build_trainer

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow

# The limit for one block, by compute capability: A100, RTX 40 and H100.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are tested on the GPU")
def test_kernels_under_interpreter():
    path = Path(__file__).with_name("test_kernels.py")
    command = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", path]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout


def record_op_launches(width, dtype):
    """Return the launches of each op's forward and backward pass."""
    rows = torch.ones(1100, width, requires_grad=True)
    indices = torch.arange(1100)
    graph = SparseMatrix(csr_array(np.tri(1100, dtype=np.float32)))
    with (
        use_backend("cuda"),
        patch("graphcf.ops.sparse.get_sparse_product_dtype", lambda _: dtype),
        patch("graphcf.ops.softmax.get_product_dtype", lambda _: dtype),
        record_launches() as launches,
    ):
        outputs = [
            compute_info_nce(rows, rows, indices, indices, 0.1),
            compute_log_sum_exp(rows, rows, rows[:, 0]),
            *graph.sum_layers(rows, rows, 1),
            *gather_mean_row_groups([rows, rows], [indices]),
        ]
        sum(output.sum() for output in outputs).backward()
        Adam([rows], 0.1).step()
    return launches


def compile_launch(launch, capability):
    """Compile `launch` for a GPU of `capability`, specialized as Triton would at run time."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    kernel = launch.kernel
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound = bind(*launch.arguments, **launch.options)
    options, signature, constants, attributes = kernel._pack_args(backend, launch.options, *bound)
    return triton.compile(
        ASTSource(kernel, signature, constants, attributes), target, vars(options)
    )


@pytest.mark.parametrize("capability", SHARED_MEMORY_BYTES)
def test_kernels_compile_within_shared_memory(capability):
    launches = {launch.kernel.__name__: launch for launch in record_op_launches(64, torch.bfloat16)}
    assert len(launches) == 9
    for name, launch in launches.items():
        compiled = compile_launch(launch, capability)
        assert compiled.asm["cubin"], name
        assert compiled.metadata.shared <= SHARED_MEMORY_BYTES[capability], name
        assert ("mma" in compiled.asm["ptx"]) == (name == "_sum_exponentials"), name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [128, 256])
def test_wide_softmax_fits_smallest_shared_memory(width, dtype):
    launches = record_op_launches(width, dtype)
    launch = next(launch for launch in launches if launch.kernel.__name__ == "_sum_exponentials")
    assert compile_launch(launch, 89).metadata.shared <= SHARED_MEMORY_BYTES[89]


@pytest.mark.parametrize("device", ["cuda", "meta"])
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_step_traces_without_synchronization(name, device):
    trainer = build_trainer(*PAPER_MODELS[name])
    model = trainer.model
    rng = np.random.default_rng(0)
    model.before_epoch(1, rng)

    def resample_subgraphs():
        if name == "sgl":
            with patch("lora_ncl.layers.propagation.spawn_generator", lambda *_: model.noise):
                model.before_epoch(1, rng)

    launches = trace_step(trainer, model.batches(rng)[0], device, resample_subgraphs)
    assert model.capturable
    assert "_gather_mean" in {launch.kernel.__name__ for launch in launches}


@pytest.mark.parametrize(
    "compute_loss",
    [
        lambda users, batch: users.sum() * users.sum().item(),
        lambda users, batch: users[batch.users.unique()].sum(),
        lambda users, batch: users[users > 0].sum(),
        lambda users, batch: users.sum() * torch.ones(2).to(users.device).sum(),
    ],
    ids=["item", "unique", "mask", "transfer"],
)
def test_trace_detects_uncapturable_step(compute_loss):
    class Plugin(LightGCN):
        def losses(self, batch):
            return {"loss": compute_loss(self.users, batch)}

    trainer = build_trainer("model=bpr", model_class=Plugin)
    batch = trainer.model.batches(np.random.default_rng(0))[0]
    assert not trainer.model.capturable
    with pytest.raises(RuntimeError, match=r"_local_scalar_dense|unique|nonzero|index|transfers"):
        trace_step(trainer, batch, "meta")
