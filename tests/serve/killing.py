"""Kills a process at a chosen step of its work on files."""

import os
import sys
import traceback
import warnings
from itertools import count

CHANGES_A_FOLDER = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
KILLED = 9


def is_killed(work, step):
    """Run `work` in a copy of this process, which dies if it gets to its `step`th change to a folder."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the copy needs none of this process's threads
        child = os.fork()
    if child == 0:
        steps = count()
        sys.addaudithook(
            lambda event, _: event in CHANGES_A_FOLDER and next(steps) == step and os._exit(KILLED)
        )
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, KILLED)
    return status == KILLED
