"""Running one job of a batch, in a worker process. Models stay cached from job to job."""

import re
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, collect_warnings
from ..media.output_paths import get_sidecar_path
from ..tasks.jobs import Job

_RESULT_NAME = re.compile(r"\d{6,}\.(png|exr)|times\.txt|\d{3}_.+\.png|scores\.csv|\.DS_Store|Thumbs\.db")


@dataclass(frozen=True)
class JobResult:
    status: str
    seconds: float | None = None
    message: str = ""


def run_staged_job(job: Job, staging_directory: Path, is_directory: bool) -> JobResult:
    """The output gets its name last, so one that exists is complete. `is_directory` is the output's kind."""
    start_s, output = time.monotonic(), job.output_path
    if not staging_directory.is_dir():
        return JobResult("failed", None, f"{output.parent}: is not on this worker's machine; a cluster must share it")
    # A worker that dies after publishing is retried, and must not take its own output for a foreign one.
    marker = staging_directory / f"{output.name}.done"
    staged_output = Path(tempfile.mkdtemp(dir=staging_directory)) / output.name
    try:
        if marker.exists() and output.exists():
            return JobResult("done", None, marker.read_text(encoding="utf-8"))
        if is_directory:
            _check_result_directory(output)
            staged_output.mkdir()
        else:
            job.validate_outputs()
        with collect_warnings() as messages:
            replace(job, output_path=staged_output).run()
        _move_output(staged_output, output)
        status, message = "done", " ".join(messages)
        marker.write_text(message, encoding="utf-8", errors="replace")
    except (InputError, OSError) as error:
        status, message = "failed", str(error).replace(str(staged_output), str(output))
    finally:
        shutil.rmtree(staged_output.parent, ignore_errors=True)
    return JobResult(status, round(time.monotonic() - start_s, 2), message)


def _check_result_directory(directory: Path) -> None:
    """A stale directory is replaced only if it contains nothing but results."""
    for path in directory.iterdir() if directory.exists() else ():
        if not (path.is_file() and _RESULT_NAME.fullmatch(path.name)):
            raise InputError(f"{directory}: is out of date, but is not replaced because it contains {path.name}")


def _move_output(staged_output: Path, output: Path) -> None:
    """Move the sidecar, and then the output. A stale directory moves into the staging directory, to be deleted."""
    if (sidecar := get_sidecar_path(staged_output)).exists():
        sidecar.replace(get_sidecar_path(output))
    if output.is_dir():
        output.rename(staged_output.with_name(f"{output.name}.stale"))
    staged_output.replace(output)
