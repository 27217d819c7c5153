"""A throwaway PostgreSQL server on loopback, which a test may crash and start again."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from tests.serve.running import free_port


def programs():
    """The folder of PostgreSQL's server programs, or None. Debian keeps them off the path."""
    on_path = shutil.which("pg_ctl")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    return found[-1].resolve().parent if found else None


class PostgreSQL:
    def __init__(self):
        # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
        self.user = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="goodfast-postgresql-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port, self._databases = free_port(), count()
        self._run(
            "initdb", "--username=goodfast", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--timeout=300", f"--log={self.folder}/log", f"--options={options}")

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover from the log."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        """The URL of an empty database."""
        server, name = f"postgresql://goodfast@127.0.0.1:{self.port}", f"store{next(self._databases)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL)
