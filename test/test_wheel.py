import shutil
import subprocess
import sys
import zipfile

from dummies import ROOT


def test_the_wheel_has_every_file_of_the_package(tmp_path):
    no_caches = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(
        ROOT / "espnet_speechgpt", tmp_path / "espnet_speechgpt", ignore=no_caches
    )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    files = {str(path.relative_to(tmp_path)) for path in package.rglob("*") if path.is_file()}
    assert files <= set(zipfile.ZipFile(wheel).namelist())
