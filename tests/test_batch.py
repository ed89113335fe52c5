import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from synthetic_scenes import create_random_recording, render_steady_pan, simulate_recording

from eventframes import clear_model_cache
from eventframes.pipelines.batch import cluster
from eventframes.pipelines.batch.manifest import load_manifest
from eventframes.pipelines.batch.worker import run_staged_job
from eventframes.pipelines.cli.main import main
from eventframes.pipelines.core.assets import COMPACT_WEIGHTS
from eventframes.pipelines.core.atomic import create_staging_directory
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.sequences import open_frames
from eventframes.pipelines.video.compact import CompactModel

ray = pytest.importorskip("ray")


def read_report(directory):
    with (directory / "report.csv").open(encoding="utf-8", newline="") as file:
        return {Path(row["output"]).name: row for row in csv.DictReader(file)}


@pytest.fixture
def in_process(monkeypatch):
    """Runs the jobs here in turn, as one worker would."""
    clear_model_cache()

    def run_jobs(entries, _, directory):
        with create_staging_directory(directory.resolve()) as staging_directory:
            yield from ((each, run_staged_job(each.job, staging_directory, each.is_directory)) for each in entries)

    monkeypatch.setattr(cluster, "run_jobs", run_jobs)


def test_local_batch_continues_after_invalid_file_and_rerun_skips_outputs(run_command, run_failing_command, tmp_path):
    for name in ("day 1/run.h5", "day 2/run.h5"):
        write_recording(create_random_recording(seed=int(name[4])), tmp_path / "in" / name)
    (tmp_path / "in/=bad.raw").write_bytes(b"%PDF-1.4\n" + bytes(99))
    command, out = ("batch", "convert", tmp_path / "in", "-o", tmp_path / "in/out", "--cpus", 1), tmp_path / "in/out"
    assert "2 done, 0 skipped, 1 failed" in run_failing_command(*command)
    assert "=bad.raw: is not a file in any known event format" in read_report(out)["=bad.h5"]["message"]
    made = {path.name: path.stat().st_mtime_ns for path in out.glob("*.h5")}
    assert sorted(made) == ["day 1_run.h5", "day 2_run.h5"]
    (tmp_path / "in/=bad.raw").unlink()
    run_command(*command)
    assert [row["status"] for row in read_report(out).values()] == ["skipped"] * 2
    assert made == {path.name: path.stat().st_mtime_ns for path in out.glob("*.h5")}
    assert "made with other settings (flip none)" in run_failing_command(*command, "--flip", "horizontal")


def test_worker_loads_its_model_once_and_gives_the_commands_pixels(run_command, in_process, monkeypatch, tmp_path):
    for name, width in (("a", 32), ("b", 48)):
        write_recording(simulate_recording(render_steady_pan(8, width, 32)), tmp_path / f"{name}.h5")
        (tmp_path / f"{name}.txt").write_text(f"{width}000\n60000\n")
    run_command("reconstruct", tmp_path / "b.h5", "--times", tmp_path / "b.txt", "-o", tmp_path / "alone")
    clear_model_cache()
    loads, load = [], CompactModel.load
    monkeypatch.setattr(CompactModel, "load", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.chdir(tmp_path)
    run_command("batch", "reconstruct", "a.h5", "b.h5", "--times", "{name}.txt", "--format", "folder", "-o", "out")
    assert len(loads) == 1 and (tmp_path / "out/a/times.txt").read_text().split() == ["32000", "60000"]
    assert np.array_equal(list(open_frames(tmp_path / "out/b")), list(open_frames(tmp_path / "alone")))


def test_new_input_with_same_stem_gets_its_own_output(run_command, in_process, tmp_path):
    for day in "12":
        write_recording(create_random_recording(width=10 * int(day)), tmp_path / day / "run.h5")
        run_command("batch", "convert", tmp_path / day / "run.h5", "-o", tmp_path / "out")
    assert "10×12" in run_command("info", tmp_path / "out/run.h5") and "20×12" in run_command(
        "info", tmp_path / "out/run (2).h5"
    )


def read_statuses(directory):
    return {name: row["status"] for name, row in read_report(Path(directory)).items()}


def advance_mtime(path):
    os.utime(path, ns=(0, time.time_ns() + 10**9))


@pytest.mark.parametrize("name", ["a.mp4", "a"])
def test_rerun_redoes_job_whose_input_or_weights_changed(run_command, in_process, monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    write_recording(simulate_recording(render_steady_pan(4, 32, 32)), "a.h5")
    shutil.copy(COMPACT_WEIGHTS, "weights.safetensors")
    Path("times.txt").write_text("10000\n20000\n")
    output_format, timestamp_path = ("folder", "out/a/times.txt") if name == "a" else ("mp4", "out/a.mp4.times.txt")
    command = f"batch reconstruct a.h5 --times times.txt --model weights.safetensors --format {output_format} -o out"

    def run_batch():
        run_command(*command.split())
        return read_statuses("out")[name]

    assert [run_batch(), run_batch()] == ["done", "skipped"]
    advance_mtime("weights.safetensors")
    assert run_batch() == "done"
    Path("times.txt").write_text("15000\n")
    assert [run_batch(), run_batch()] == ["done", "skipped"]
    assert Path(timestamp_path).read_text() == "15000\n" and len(open_frames(Path("out", name))) == 1


def test_rerun_replaces_no_recording_or_foreign_file(
    run_command, run_failing_command, in_process, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    write_recording(create_random_recording(width=10), "in/a.h5")
    run_command("batch", "convert", "in", "-o", "out")
    for name in ("in/a.h5", "in/b.h5"):
        write_recording(create_random_recording(width=20), name)
    Path("out/b.h5").write_text("not from this batch")
    for _ in range(2):
        assert "1 failed" in run_failing_command("batch", "convert", "in", "-o", "out")
        assert "pass --overwrite" in read_report(Path("out"))["a.h5"]["message"] and "10×12" in run_command(
            "info", "out/a.h5"
        )
    run_command("batch", "convert", "in", "-o", "out", "--overwrite")
    assert read_statuses("out") == {"a.h5": "done", "b (2).h5": "skipped"}
    assert "20×12" in run_command("info", "out/a.h5") and Path("out/b.h5").read_text() == "not from this batch"


def test_stale_directory_with_foreign_file_is_kept(run_command, run_failing_command, in_process, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_recording(simulate_recording(render_steady_pan(4, 32, 32)), "a.left.h5")
    command = ["batch", "reconstruct", "a.left.h5", "--fps", 100, "--format", "folder", "-o", "out"]
    run_command(*command)
    Path("out/a.left/labels.json").write_text("{}")
    advance_mtime("a.left.h5")
    assert "1 failed" in run_failing_command(*command) and Path("out/a.left/labels.json").exists()


def test_manifest_without_fingerprints_is_migrated(run_command, run_failing_command, in_process, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_recording(create_random_recording(), f"{name}.h5")
    command = ["batch", "convert", "a.h5", "b.h5", "-o", "out", "--overwrite"]
    run_command(*command)
    outputs = json.loads(Path("out/batch.json").read_text())["outputs"]
    Path("out/batch.json").write_text(json.dumps({"settings": {"task": "convert"}, "outputs": outputs}))
    assert "other settings (invert-polarity False)" in run_failing_command(*command, "--invert-polarity")
    advance_mtime("b.h5")
    run_command(*command)
    assert read_statuses("out") == {"a.h5": "skipped", "b.h5": "done"}


def test_released_default_is_not_a_changed_setting(tmp_path):
    (tmp_path / "a.mp4").touch()
    stored = {"settings": {"offset_ms": 0, "factor": 4}, "outputs": {"a.h5": "a.mp4"}}
    (tmp_path / "batch.json").write_text(json.dumps(stored))
    defaults = {"offset_ms": None, "factor": None}
    for settings in (defaults, {"offset_ms": 0, "factor": 4}):
        assert load_manifest(tmp_path, settings, defaults).outputs == {"a.h5": "a.mp4"}
    with pytest.raises(InputError, match=r"other settings \(factor 4\)"):
        load_manifest(tmp_path, defaults | {"factor": 8}, defaults)


def test_local_cluster_requires_a_random_token(monkeypatch):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}

    def fail_to_start(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(ray, "init", fail_to_start)
    tokens = set()
    for _ in range(2):
        monkeypatch.setattr(os, "environ", dict(environment))
        with pytest.raises(InputError), cluster.Cluster(None, 1, 0).connect():
            pass
        assert os.environ["RAY_AUTH_MODE"] == "token"
        tokens.add(os.environ["RAY_AUTH_TOKEN"])
    assert len(tokens) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hdr a.h5 b.h5 -o out --preview one.png", "the same file for every recording"),
        ("convert empty -o out", "has no input outside"),
        ("convert a.h5 -o .", "must be a new or empty directory"),
        ("convert a.h5 -o out --cpus 0", "1 or more CPUs"),
    ],
)
def test_invalid_batch_is_rejected(run_failing_command, monkeypatch, tmp_path, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    assert cause in run_failing_command("batch", *arguments.split()) and not (tmp_path / "out").exists()


@pytest.fixture
def two_nodes(monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.environ.get("RAY_AUTH_TOKEN", "token-of-the-test-cluster"))
    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    yield nodes.address
    nodes.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")
def test_cluster_survives_workers_that_are_killed_while_writing(two_nodes, tmp_path):
    for seed in range(4):
        write_recording(simulate_recording(render_steady_pan(8, 48, 32), seed=seed), tmp_path / f"in/{seed}.h5")
    settings, out = ["--fps", "2000", "--format", "folder"], tmp_path / "out"
    command = [sys.executable, "-m", "eventframes", "batch", "reconstruct", tmp_path / "in", "-o", out, *settings]
    with subprocess.Popen([*command, "--address", two_nodes]) as batch:
        while not (partial_image := next(out.glob(".partial-*/*/*/.partial-*/*/000001.png"), None)):
            assert batch.poll() is None
            time.sleep(0.005)
        children = psutil.Process(os.getpid()).children(recursive=True)
        workers = [each for each in children if each.is_running() and each.name().startswith("ray::run_staged")]
        for worker in workers:
            worker.kill()
        assert workers and partial_image.exists() and batch.wait(240) == 0
    assert main(["reconstruct", str(tmp_path / "in/0.h5"), "-o", str(tmp_path / "alone"), *settings[:2]]) == 0
    expected = np.array(list(open_frames(tmp_path / "alone")), int)
    assert sorted(path.name for path in out.iterdir()) == [*"0123", "batch.json", "report.csv"]
    assert all(np.abs(list(open_frames(out / name)) - expected).mean() < 1 for name in "0123")
