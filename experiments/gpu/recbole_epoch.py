"""Time RecBole's NCL epochs on the GPU. It runs in the peers' environment, without graphcf.

python -m experiments.gpu.recbole_epoch DIRECTORY

DIRECTORY holds job.json and the split's .npz files, and receives result.json.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from experiments.lora_ncl.recbole_side import build_session

TIMED_EPOCH_COUNT = 2


def restore_removed_names() -> None:
    """Let RecBole 1.2.1 run on NumPy 2 and SciPy 1.13 or later, which recent GPU images have."""
    if not hasattr(np, "float_"):
        np.float_, np.complex_, np.unicode_ = np.float64, np.complex128, np.str_
    if not hasattr(sparse.dok_matrix, "_update"):
        sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


def time_epochs(job: dict) -> dict:
    """Return the seconds of the fastest epoch of RecBole's own loop, after one for warm-up.

    Its E-step is not run or timed: it needs a GPU build of faiss. The prototypes are random.
    """
    job["settings"] |= {
        "use_gpu": True,
        "gpu_id": os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
        "warm_up_step": 0,
    }
    session = build_session(job)
    model = session.model.to(session.trainer.device)
    for side, count in (("user", model.n_users), ("item", model.n_items)):
        centroids = torch.randn(model.k, model.latent_dim, device=model.device)
        setattr(model, f"{side}_centroids", torch.nn.functional.normalize(centroids))
        setattr(model, f"{side}_2cluster", torch.randint(model.k, (count,), device=model.device))
    seconds = []
    for epoch in range(1 + TIMED_EPOCH_COUNT):
        start_time = time.perf_counter()
        session.trainer._train_epoch(session.train_loader, epoch)  # each step reads its losses
        seconds.append(time.perf_counter() - start_time)
    return {"epoch": min(seconds[1:]), "device": model.device.type}


def run_job() -> None:
    """Run the job in the directory that the command line names."""
    warnings.simplefilter("ignore")
    os.chdir(sys.argv.pop())  # RecBole parses the command line too
    restore_removed_names()
    result = time_epochs(json.loads(Path("job.json").read_text()))
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    run_job()
