import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from goodfast import KnowledgeTracer, simulate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo is tested on Linux")

# The command line, with other work inside its group. One launch serves every test,
# since starting the processes is most of their time.
EACH_PROCESS = """
import contextlib, gc, os, pathlib, runpy, torch, goodfast
from goodfast.training import distributed
from goodfast.training.distributed import rank, torchrun_group

def good_in_a_users_loop():
    torch.manual_seed(rank())
    good = goodfast.GOOD(8, blocks=1)
    wrapped = torch.nn.parallel.DistributedDataParallel(good)
    optimiser = torch.optim.SGD(good.parameters(), 0.1)
    before = good.denoiser.up_weight.clone()
    for _ in range(4):
        optimiser.zero_grad()
        good.loss(wrapped(torch.randn(2, 5, 8), torch.randn(2, 5, 8)), torch.ones(2, 5)).backward()
        optimiser.step()
    return before, good.denoiser.up_weight

class Counting(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.question = torch.nn.Embedding(sizes.questions, 4)
        self.register_buffer("total", torch.zeros(()))
        self.register_buffer("passes", torch.zeros((), dtype=torch.long))

    def forward(self, batch):
        if self.training:
            self.total += 2 * rank() + 1
            self.passes = self.passes + 1 + rank()
        return self.question(batch.question)

def buffers_after_a_fit():
    tracer = goodfast.KnowledgeTracer(Counting, epochs=1, device="cpu", progress=False)
    module = tracer.fit(goodfast.simulate(30, 12)).fitted.model.members[0].backbone.module
    return module.total.item(), module.passes.item()

def gloo_workers():
    return sum("gloo_runloop" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))

@contextlib.contextmanager
def group_with_other_work(device):
    with torchrun_group(device) as first:
        found.update(good=good_in_a_users_loop(), buffers=buffers_after_a_fit(), during=gloo_workers())
        yield first

gc.disable()  # a collection that happens to run must not hide a reference cycle
found, distributed.torchrun_group = {}, group_with_other_work
try:
    runpy.run_module("goodfast", run_name="__main__")
finally:
    torch.save(found | {"after": gloo_workers()}, os.environ["RANK"] + ".pt")
"""
LOG = simulate(30, 12)
OPTIONS = {
    "backbone": "qdkt",
    "d_model": 8,
    "dropout": 0.0,
    "epochs": 2,
    "precision": "float32",
    "device": "cpu",
}


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """The folder in which `goodfast train` ran under torchrun, and its finished process."""
    folder = tmp_path_factory.mktemp("processes")
    (folder / "each.py").write_text(EACH_PROCESS)
    LOG.to_csv(folder / "log.csv", index=False)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    command = [*launcher, *local, "each.py", "train", "log.csv", "--out", "model", "--json", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture(scope="module")
def findings(launched):
    return [torch.load(launched[0] / f"{rank}.pt") for rank in (0, 1)]


def test_two_processes_train_as_one_does_and_one_of_them_writes(launched):
    folder, done = launched
    one, two = KnowledgeTracer(**OPTIONS, progress=False).fit(LOG), KnowledgeTracer.load(folder / "model")
    np.testing.assert_allclose(two.history_["loss"], one.history_["loss"], rtol=1e-5)
    np.testing.assert_allclose(two.predict_proba(LOG), one.predict_proba(LOG), atol=1e-3)
    assert json.loads(done.stdout)["epochs"] == 2 and done.stderr.count("epoch 1 ") == 1
    written = sorted(file.stem.partition("-")[0] for file in (folder / "model").glob("[!.]*"))
    assert written == ["model", "record", "weights"]


def test_good_trains_in_a_users_distributed_loop(findings):
    (before, first), (_, second) = (found["good"] for found in findings)
    assert torch.equal(first, second) and not torch.equal(first, before)


def test_the_processes_share_the_buffers_that_training_changes(findings):
    """In each pass they add 1 and 3 to a float, of which the mean counts, and 1 and 2 to a whole number."""
    (total, passes), second = (found["buffers"] for found in findings)
    assert (total, passes) == second and total == 2 * passes > 0


def test_no_worker_thread_outlives_the_group(findings):
    """One that is still freeing a tensor when Python exits aborts a run that had succeeded."""
    assert all(found["during"] > 0 and found["after"] == 0 for found in findings)
