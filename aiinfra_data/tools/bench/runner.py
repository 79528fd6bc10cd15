"""Runs trials in other processes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from aiinfra_data.errors import AiinfraError
from aiinfra_data.tools.bench.trial import Figures, Trial


class Runner:
    """Keeps a process for each rank until it is closed, since importing torch takes longer than a trial."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._errors = self._stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self._processes: list[Any] = []

    def run(self, trial: Trial) -> list[Figures]:
        """Returns the figures of each of the trial's ranks. They all start to read at the same moment."""
        while len(self._processes) < trial.ranks:
            self._processes.append(self._start_process())
        self._ask([json.dumps(trial._replace(rank=rank)) for rank in range(trial.ranks)])
        return [Figures(*json.loads(answer)) for answer in self._ask(["start"] * trial.ranks)]

    def close(self) -> None:
        self._stack.close()

    def _start_process(self) -> Any:
        command = [sys.executable, "-m", "aiinfra_data.tools.bench.trial"]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, text=True
        )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def _ask(self, lines: Sequence[str]) -> list[str]:
        """Sends a line to each of the first processes, and returns their answers."""
        processes = self._processes[: len(lines)]
        for process, line in zip(processes, lines, strict=True):
            print(line, file=process.stdin, flush=True)
        answers = [process.stdout.readline() for process in processes]
        if not all(answers):
            self._errors.seek(0)
            raise AiinfraError("The reader failed:\n" + "".join(self._errors.readlines()[-3:]).strip())
        return answers
