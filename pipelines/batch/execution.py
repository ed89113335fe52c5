"""Running a planned batch, and writing its report."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

from ..media.csv import write_csv
from . import cluster as ray_cluster
from .jobs import REPORT_NAME, BatchEntry
from .manifest import Manifest
from .worker import JobResult


def run_batch(
    entries: Sequence[BatchEntry],
    manifest: Manifest,
    cluster: ray_cluster.Cluster,
    directory: Path,
    on_result: Callable[[str], None],
) -> list[str]:
    """Run the jobs that are not current, and return the status of each entry. `on_result` gets a line per job."""
    results = {entry: JobResult("skipped" if entry.is_current else "not run") for entry in entries}
    try:
        for entry, result in ray_cluster.run_jobs(
            [each for each in entries if not each.is_current], cluster, directory
        ):
            results[entry], job = result, entry.job
            if result.status == "done":
                manifest.fingerprints[job.output_path.name] = entry.fingerprint
            detail = result.message if result.status == "failed" else job.output_path
            on_result(f"{result.status:6}  {job.input_path}  {detail}")
    finally:
        manifest.save(directory)
        rows = ((str(each.job.input_path), str(each.job.output_path), *astuple(results[each])) for each in entries)
        write_csv([("recording", "output", "status", "seconds", "message"), *rows], directory / REPORT_NAME)
    return [result.status for result in results.values()]
