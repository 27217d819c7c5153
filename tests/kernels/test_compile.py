"""The kernels compile for real cards. None of this needs one."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

SHARED_KIB = {80: 163, 89: 99, 90: 227}
DEFAULT_SIZES = "rowwise-64", "conv-64", "cross-16", "monotonic-8", "packing-200", "sampler-64-many"
# Compiling is slow, so only the card with the least shared memory gets every case.
CASES = {80: DEFAULT_SIZES, 89: (), 90: DEFAULT_SIZES}
SCRIPT = Path(__file__).with_name("compile_offline.py")


@cache
def compiled(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    lines = subprocess.check_output(
        [sys.executable, SCRIPT, *map(str, arguments), "--quick"], env=environment, text=True
    )
    return [json.loads(line) for line in lines.splitlines()]


def declared_kernels():
    source = "".join(file.read_text() for file in (Path(__file__).parents[2] / "kernels").glob("*.py"))
    return {part.split("(")[0] for part in source.split("@entry\ndef ")[1:]}


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_every_kernel_fits_the_card(capability):
    from goodfast.kernels import toolchain

    binaries = compiled(capability, *CASES[capability])
    assert {binary["kernel"] for binary in binaries} == declared_kernels()
    for binary in binaries:
        assert binary["target"] == str(capability), binary
        assert binary["shared"] <= SHARED_KIB[capability] * 1024, binary
        assert toolchain.wgmma_allowed(capability) or not binary["wgmma"], binary
        # Every size, stride and alignment must reach the one binary that was compiled ahead, and checked.
        assert binary["compiled_later"] == 0, binary
        # The sampler gives up some registers on purpose, to fit more programs on a processor.
        assert binary["kernel"] == "sample_kernel" or binary["stack"] <= 128, binary


@pytest.mark.parametrize(("ptxas", "wgmma"), [("13.2", False), ("13.3", True)])
def test_hopper_gets_wgmma_only_from_a_sound_assembler(ptxas, wgmma):
    from goodfast.kernels import toolchain

    if toolchain.wgmma_allowed(90) == wgmma:  # the real assembler is on this side, and has been used above
        binaries = compiled(90, *DEFAULT_SIZES)
    else:
        binaries = compiled(90, "conv-64", "sampler-64-many", "--ptxas", ptxas)
    assert {binary["target"] for binary in binaries} == {"90"}
    assert any(binary["wgmma"] for binary in binaries) == wgmma


def test_the_guard_draws_its_line_between_those_releases(monkeypatch):
    from goodfast.kernels import toolchain

    for release, allowed in (((13, 2), False), ((13, 3), True)):
        monkeypatch.setattr(toolchain, "ptxas_version", lambda capability, release=release: release)
        assert toolchain.wgmma_allowed(90) == allowed
