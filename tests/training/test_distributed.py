import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from goodfast import KnowledgeTracer, simulate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo is tested on Linux")

GOOD_UNDER_DDP = """
import torch, goodfast
from goodfast.training.distributed import rank, torchrun_group

def train():
    torch.manual_seed(rank())
    good = goodfast.GOOD(8, blocks=1)
    wrapped = torch.nn.parallel.DistributedDataParallel(good)
    optimiser = torch.optim.SGD(good.parameters(), 0.1)
    before = good.denoiser.up_weight.clone()
    for _ in range(4):
        optimiser.zero_grad()
        good.loss(wrapped(torch.randn(2, 5, 8), torch.randn(2, 5, 8)), torch.ones(2, 5)).backward()
        optimiser.step()
    torch.save([before, good.denoiser.up_weight], f"{rank()}.pt")

with torchrun_group("cpu"):
    train()
"""

THREADS_AROUND_TRAINING = """
import gc, json, pathlib, goodfast
from goodfast.training.distributed import rank, torchrun_group

def gloo_workers():
    return sum("gloo_runloop" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))

gc.disable()  # a collection that happens to run must not hide a reference cycle
tracer = goodfast.KnowledgeTracer(backbone="qdkt", d_model=8, epochs=1, device="cpu", progress=False)
with torchrun_group("cpu"):
    tracer.fit(goodfast.simulate(30, 12))
    out, during = pathlib.Path(f"{rank()}.json"), gloo_workers()
out.write_text(json.dumps([during, gloo_workers()]))
"""


def torchrun(folder, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, *local, *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_train_as_one_does_and_one_of_them_writes(tmp_path):
    log = simulate(30, 12)
    log.to_csv(tmp_path / "log.csv", index=False)
    options = {
        "backbone": "qdkt",
        "d_model": 8,
        "dropout": 0.0,
        "epochs": 2,
        "precision": "float32",
        "device": "cpu",
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    done = torchrun(tmp_path, "-m", "goodfast", "train", "log.csv", "--out", "model", "--json", *flags)
    one, two = KnowledgeTracer(**options, progress=False).fit(log), KnowledgeTracer.load(tmp_path / "model")
    np.testing.assert_allclose(two.history_["loss"], one.history_["loss"], rtol=1e-5)
    np.testing.assert_allclose(two.predict_proba(log), one.predict_proba(log), atol=1e-3)
    assert json.loads(done.stdout)["epochs"] == 2 and done.stderr.count("epoch 1 ") == 1
    written = sorted(file.stem.partition("-")[0] for file in (tmp_path / "model").glob("[!.]*"))
    assert written == ["model", "record", "weights"]


def test_good_trains_in_a_users_distributed_loop(tmp_path):
    (tmp_path / "loop.py").write_text(GOOD_UNDER_DDP)
    torchrun(tmp_path, "loop.py")
    (before, first), (_, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert torch.equal(first, second) and not torch.equal(first, before)


def test_no_worker_thread_outlives_the_group(tmp_path):
    """One that is still freeing a tensor when Python exits aborts a run that had succeeded."""
    (tmp_path / "threads.py").write_text(THREADS_AROUND_TRAINING)
    torchrun(tmp_path, "threads.py")
    for rank in (0, 1):
        during, after = json.loads((tmp_path / f"{rank}.json").read_text())
        assert during > 0 and after == 0
