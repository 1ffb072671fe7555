"""Runs the `shardfeed` command, and Python scripts, as real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import RELEASE, wait_until

SHARDFEED = os.environ.get("TEST_SHARDFEED_BIN") or str(RELEASE / "shardfeed")
ANY = None


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


class Running(subprocess.Popen):
    """A process in a group of its own, whose output goes to files so that it never blocks on a pipe."""

    def __init__(self, argv, env=None, **options):
        merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        self.outputs = [tempfile.TemporaryFile("ab+") for _ in range(2)]  # noqa: SIM115
        defaults = {"stdin": subprocess.DEVNULL, "stdout": self.outputs[0], "stderr": self.outputs[1]}
        super().__init__([str(arg) for arg in argv], env=merged, start_new_session=True, **{**defaults, **options})

    def output(self):
        """Stdout and stderr so far."""
        fds = [file.fileno() for file in self.outputs]
        return [os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace") for fd in fds]

    def wait_for_output(self, text, timeout=30):
        wait_until(lambda: text in "".join(self.output()) or self.poll() is not None, f"{text!r}", timeout)
        assert text in "".join(self.output()), f"exited with {self.returncode} and no {text!r}: {self.output()}"

    def finish(self, code=0, timeout=60):
        """Waits, and checks the exit code unless it is ANY."""
        try:
            self.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.args} still runs after {timeout} s: {self.output()}") from None
        result = Result(self.returncode, *self.output())
        assert code in (ANY, result.code), f"{self.args} exited with {result.code}, not {code}:\n{result.stderr}"
        assert "panicked" not in result.stderr, result.stderr
        return result

    def close(self):
        # Once the leader is reaped and its group is empty, the id may be someone else's.
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()
        for file in self.outputs:
            file.close()


class Command:
    """Whatever it started is killed when it closes.

    Options of every method: `env` (added to ours; None removes a name), `wrap` (a command to put in front), and those
    of `subprocess.Popen`.
    """

    def __init__(self, cwd):
        self.cwd, self.started = Path(cwd), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.close()

    def spawn(self, *argv, wrap=(), **options):
        """Starts any program."""
        self.started.append(Running([*wrap, *argv], **{"cwd": self.cwd, **options}))
        return self.started[-1]

    def start(self, *args, **options):
        return self.spawn(SHARDFEED, *args, **options)

    def __call__(self, *args, code=0, timeout=60, **options):
        return self.start(*args, **options).finish(code, timeout)

    def prefetch(self, *args, **options):
        """Runs a prefetch that must succeed, and returns its manifest."""
        with tempfile.TemporaryDirectory() as folder:
            self("prefetch", *args, "-o", f"{folder}/manifest.json", **options)
            return json.loads(Path(folder, "manifest.json").read_text())

    def decisions(self, *args, **options):
        """What `inspect` says was settled for the user, one to a line."""
        return "\n".join(self("inspect", *args, "--json", **options).json()["decisions"])

    def python(self, script, *args, code=0, timeout=120, **options):
        return self.spawn(sys.executable, "-c", script, *args, **options).finish(code, timeout)
