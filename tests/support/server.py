"""A server program on a loopback port, with a folder of its own, that a test starts and stops."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.outside import free_port


class Server:
    """Subclasses give `command`, and maybe `prepare` and `is_ready`. A restart keeps the port and the folder."""

    stop_signal = signal.SIGTERM
    refuses_root = False

    def __init__(self):
        self.port = free_port()
        self.folder = None
        self.process = None

    def prepare(self):
        pass

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def _user(self):
        return "nobody" if self.refuses_root and os.geteuid() == 0 else None

    def run(self, *command):
        done = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        if self.folder is None:
            # Not pytest's folder, which another user can't enter.
            self.folder = Path(tempfile.mkdtemp(prefix="sqai-server-"))
            if self._user:
                shutil.chown(self.folder, self._user)
            self.prepare()
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), user=self._user, cwd=self.folder, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} didn't start:\n{log.read_text()}")
            time.sleep(0.05)
        return self

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)
            self.process = None

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.close()
