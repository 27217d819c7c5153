"""Runs code under an earlier release, so that a benchmark can stand beside it.

Install that release into a folder, and name the folder in GOODFAST_BASELINE:

    git worktree add /tmp/source 31937b5 && pip install --no-deps --target /tmp/0.2.0 /tmp/source
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

# `python -c` imports from its working folder first, unless an editable install has put a finder before that.
FROM_THE_WORKING_FOLDER = """
import importlib.util, os, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
assert importlib.util.find_spec("goodfast").origin.startswith(os.getcwd()), "The folder holds no goodfast."
"""


def baseline_folder() -> Path:
    """The folder that holds the earlier release. Skips the benchmark if none is named."""
    folder = os.environ.get("GOODFAST_BASELINE")
    if not folder:
        pytest.skip("GOODFAST_BASELINE is not set")
    return Path(folder)


def run_python(code: str, *arguments: object, release: Path | None = None) -> Any:
    """Run `code` in a new process, and return the JSON that it prints on its last line.

    Args:
        code: a program, which times its own work.
        arguments: its `sys.argv[1:]`.
        release: the folder from which it imports goodfast. By default it imports today's.
    """
    program = code if release is None else FROM_THE_WORKING_FOLDER + code
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, cwd=release, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
