import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from opforge.ports import free_port
from processes import OPFORGE, Job, wait_for
from support import TINY

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_preset_by_name(tmp_path, source):
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, project], check=True)
        [requirement] = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "."],
        ):
            subprocess.run(["git", *step], cwd=project, check=True)
        requirement = f"git+{project.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "-t", tmp_path / "site", requirement], check=True)
    shutil.rmtree(project)

    env = os.environ | {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    where = subprocess.check_output(
        [sys.executable, "-c", "import opforge; print(opforge.__file__)"], env=env, text=True
    )
    assert where.startswith(str(tmp_path / "site"))
    small = [*TINY, "data.simulate.samples=20", "train.epochs=1"]
    command = [tmp_path / "site/bin/opforge", "train", "burgers", "--name", source, "--json", *small]
    assert json.loads(subprocess.check_output(command, env=env, cwd=tmp_path))["model_uri"] == f"models:/{source}/1"


def test_help_and_the_numerical_core_import_neither_ray_nor_mlflow():
    script = (
        "import sys, opforge.cli.main; assert 'torch' not in sys.modules;"
        "import opforge.training.loop, opforge.evaluation.findings; opforge.load, opforge.simulate;"
        "assert not {'ray', 'mlflow'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_demo_goes_the_whole_way():
    small = [*TINY, "data.simulate.samples=60", "train.epochs=10", "cluster.workers=1"]
    with Job([sys.executable, ROOT / "examples/demo.py", *small]) as job:
        out, _ = job.process.communicate()
        assert not job.members()
    assert float(out.partition("relative error of ")[2].partition(".\n")[0]) < 0.5
    assert Path(out.partition("Figure:")[2].splitlines()[0].strip()).is_file()


def test_the_ui_shows_runs_and_their_figures(steady_model):
    with Job([*OPFORGE, "ui", "--port", free_port(), "--json"]) as job:
        url = json.loads(job.process.stdout.readline())["url"]
        figure = httpx.get(
            f"{url}/get-artifact", params={"run_id": steady_model.run_id, "path": "figures/predictions.png"}
        )
        assert figure.content == Path(steady_model.figure).read_bytes()
        assert job.listeners() == {"127.0.0.1"}
        assert job.press_ctrl_c() == 0
        wait_for(lambda: not job.members(), 10)
