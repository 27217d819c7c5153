"""Ends a process whose parent was killed, and so could not end it."""

import multiprocessing
import os
import signal
import threading


def end_with_parent() -> None:
    """If `multiprocessing` started this process, send it SIGTERM once its parent has gone."""
    if (parent := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
