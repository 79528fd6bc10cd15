import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SHAPES, run, shell_environment


@pytest.mark.skipif(not (ROOT / ".tools/uv/bin/uv").exists(), reason="needs the uv that `make test` installs")
def test_the_wheel_runs_the_main_job_with_no_extras():
    uv, environment = ROOT / ".tools/uv/bin/uv", shell_environment(UV_SYSTEM_CERTS=1)
    run([uv, "build", "-q", "--wheel", "-o", "dist", ROOT], env=environment)
    run([uv, "venv", "-q", "--python", sys.executable, "fresh"])
    install = [uv, "pip", "install", "-q", "--python", "fresh", "-c", ROOT / "requirements.lock"]
    run([*install, *map(str, Path("dist").glob("*.whl"))], env=environment)
    shutil.copytree(SHAPES, "shapes")
    run(["fresh/bin/aiinfra-pack", "shapes"])
    run(["fresh/bin/aiinfra-stage", "shapes-wds", "nvme"])
    assert "60 samples" in run(["fresh/bin/python", ROOT / "samples/read.py", "nvme"]).stdout
    assert "pip install boto3" in run(["fresh/bin/aiinfra", "info", "s3://data/x"], status=1).stderr
    assert "pip install hdfs-native" in run(["fresh/bin/aiinfra", "info", "hdfs:///x"], status=1).stderr
    assert "pip install ray" in run(["fresh/bin/aiinfra-pack", "shapes", "--engine", "ray"], status=1).stderr


@pytest.mark.parametrize(
    ("words", "offered"),
    [("aiinfra pre", "preview"), ("aiinfra-pack x --format l", "lmdb"), ("aiinfra-stage a b --ba", "--bandwidth")],
)
def test_completion_in_bash(words, offered):
    program = words.split()[0]
    script = f"""
    eval "$(_{program.upper().replace("-", "_")}_COMPLETE=bash_source {program})"
    COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}
    $(complete -p {program} | sed 's/.*-F \\([^ ]*\\).*/\\1/') {program}; echo "${{COMPREPLY[@]}}"
    """
    assert run(["bash", "-c", script], env=shell_environment()).stdout.split() == [offered]
