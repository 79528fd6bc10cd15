"""Unpacks the package of an earlier commit, so that it can be timed beside today's."""

import compileall
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpora import made
from benchmarks.shell import PYTHON, shell

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Baseline:
    revision: str
    folder: Path

    def wrap(self, command: str) -> str:
        """Returns a command that finds the earlier package first, and today's benchmarks after it."""
        search_path = shlex.quote(f"{self.folder}:{ROOT}")
        return f"cd {shlex.quote(str(self.folder))} && export PYTHONPATH={search_path} && {command}"


def unpack_baseline(revision: str, work: Path) -> Baseline:
    git = ["git", "-C", str(ROOT)]
    commit = shell(shlex.join([*git, "rev-parse", "--verify", f"{revision}^{{commit}}"])).strip()

    def unpack(folder: Path) -> None:
        folder.mkdir()
        shell(f"{shlex.join([*git, 'archive', commit, 'aiinfra_data'])} | tar -x -C {shlex.quote(str(folder))}")

    baseline = Baseline(revision, made(work / f"baseline-{commit}", unpack))
    for folder in (baseline.folder, ROOT):  # Neither side should pay for compiling in its first run.
        compileall.compile_dir(folder / "aiinfra_data", quiet=1)
    imported = shell(baseline.wrap(f"{PYTHON} -c 'import aiinfra_data; print(aiinfra_data.__file__)'")).strip()
    if not Path(imported).resolve().is_relative_to(baseline.folder.resolve()):
        sys.exit(f"The baseline would run {imported}, which is not the code of {revision}.")
    return baseline
