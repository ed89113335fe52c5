import shutil
import subprocess
import sys
from pathlib import Path

from synthetic_scenes import assert_matches_sample_luma

from eventframes.pipelines.media.video import read_video

ROOT = Path(__file__).resolve().parents[1]


def test_wheel_has_every_file_and_its_api_runs_outside_the_checkout(sample, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "out", "runs")
    shutil.copytree(ROOT, source, ignore=ignored)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    for directory in ("assets", "nodes", "pipelines", "web", "workflows"):
        expected = {path.relative_to(source) for path in (source / directory).rglob("*")}
        assert not [path for path in expected if not (site / "eventframes" / path).exists()]
    code = """
import eventframes
from eventframes import open_recording, reconstruct_video
from eventframes.pipelines.cli.main import main
from eventframes.pipelines.core.assets import SAMPLE
assert SAMPLE.parents[2].name == "site" and main(["info", str(SAMPLE)]) == 0
assert all(getattr(eventframes, name) for name in eventframes.__all__)
reconstruct_video(open_recording(SAMPLE)).save("demo.mp4")
"""
    subprocess.run([sys.executable, "-c", code], cwd=site, check=True)
    assert_matches_sample_luma([frame for _, frame in read_video(site / "demo.mp4")], sample)
