"""Finds the servers' programs, fetching them into .tools/ on first use."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"


class UnavailableError(Exception):
    pass


def program(name, package):
    """From the PATH, else from conda-forge."""
    if found := shutil.which(name):
        return found
    installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    prefix = TOOLS / package
    command = [installer, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", package]
    _fetch(prefix, command, f"{name} is not on the PATH, and neither is micromamba, mamba or conda to fetch it with")
    return str(prefix / "bin" / name)


def hadoop_jars():
    folder = TOOLS / "hadoop"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    pom = Path(__file__).with_name("pom.xml")
    maven = shutil.which("java") and shutil.which("mvn")
    _fetch(folder, [maven, "-q", "-B", "-f", pom, goal, f"-DoutputDirectory={folder}"], "HDFS needs Java 17 and Maven")
    return folder


def _fetch(folder, command, lacking):
    TOOLS.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / "ready").exists():
            return
        if not command[0]:
            raise UnavailableError(lacking)
        shutil.rmtree(folder, ignore_errors=True)
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise UnavailableError(f"{folder.name} could not be fetched: {(done.stdout + done.stderr)[-500:]}")
        (folder / "ready").touch()


def start(command, log, **environment):
    """The server ends with this process, however that ends: a guard kills it when the pipe closes."""
    guard = (
        "import subprocess, sys, threading; server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL); "
        "threading.Thread(target=lambda: (sys.stdin.buffer.raw.read(1), server.kill()), daemon=True).start(); "
        "server.wait()"
    )
    with open(log, "ab") as output:
        return subprocess.Popen(
            [sys.executable, "-c", guard, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )


def kill(server):
    if server.poll() is None:
        server.stdin.write(b"stop")
    server.communicate()
