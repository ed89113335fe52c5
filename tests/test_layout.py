import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCES = sorted([*ROOT.glob("nodes/**/*.py"), *ROOT.glob("pipelines/**/*.py")])


def test_package_uses_only_relative_imports_of_itself():
    """ComfyUI imports the package under its directory's name. `lint-imports` checks layers and cycles."""
    absolute_import = re.compile(r"^\s*(from|import) eventframes\b", re.MULTILINE)
    assert SOURCES
    assert not [path for path in SOURCES if absolute_import.search(path.read_text(encoding="utf-8"))]


def test_the_command_starts_without_heavy_libraries():
    code = "import sys, eventframes.pipelines.cli.main; print(*{'torch', 'numba', 'av', 'h5py'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""


@pytest.mark.parametrize("name", ["Some-Pack", "other_pack"])
def test_cached_kernels_load_under_any_package_name(name):
    code = f"""
import importlib, importlib.util, sys, numpy as np
spec = importlib.util.spec_from_file_location({name!r}, {str(ROOT / "__init__.py")!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
counts = importlib.import_module(spec.name + ".pipelines.events.counts")
print(counts.count_events([counts.Events.create([0], [0], [5], [1])], np.array([0, 9]), 1, 1).sum())
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "1.0"


def test_shipped_files_keep_to_their_budgets():
    assert 0 < sum(path.stat().st_size for path in ROOT.glob("assets/*.safetensors")) < 40e6
    assert (ROOT / "assets/sample_city.h5").stat().st_size < 3e6
