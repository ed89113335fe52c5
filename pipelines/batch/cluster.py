"""Running a batch's jobs on Ray."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.atomic import create_staging_directory, defer_signals, remove_orphaned_staging
from ..errors import InputError
from .jobs import BatchEntry
from .worker import JobResult, run_staged_job

_DEFAULT_CPUS = 4
"""Per worker. More workers with fewer CPUs are slightly faster, but each takes gigabytes on a large sensor."""
_MAX_RETRIES = 2
_POLL_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Cluster:
    address: str | None
    cpus: int | None
    gpus: float | None

    def __post_init__(self) -> None:
        if not find_spec("ray"):
            raise InputError('batch needs Ray: in the pack\'s directory, run pip install ".[batch]"')
        if (self.cpus is not None and self.cpus < 1) or not 0 <= (self.gpus or 0) <= 1:
            raise InputError(
                f"a worker takes 1 or more CPUs and 0 to 1 GPUs, not cpus={self.cpus} and gpus={self.gpus}"
            )

    @contextmanager
    def connect(self) -> Iterator[dict[str, float]]:
        """Yield the resources that each job requests."""
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Ray executes code for any client that can connect, and not every release requires a token by default.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        if not self.address:
            if "RAY_AUTH_TOKEN_PATH" not in os.environ:
                os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
            # Despite its name, this keeps Ray on the loopback address on any system.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            # At Ray's usual low priority, any other busy process starves the batch.
            os.environ.setdefault("RAY_worker_niceness", "0")
        import ray

        local_options = {} if self.address else {"include_dashboard": False, "object_store_memory": 100 << 20}
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(self.address or "local", logging_level=logging.ERROR, log_to_driver=False, **local_options)
        except ray.exceptions.AuthenticationError as error:
            raise InputError(
                f"{self.address or 'Ray'}: token authentication failed; start the cluster with RAY_AUTH_MODE=token, "
                "and set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to its token"
            ) from error
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self.address or 'Ray'}: cannot connect to a cluster ({_format_error(error)})"
            ) from error
        try:
            # Ray's own SIGTERM handler prints a native stack trace and aborts.
            if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            cpus, gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
            # A cluster may still grow, but this machine would wait indefinitely.
            if not self.address and ((self.cpus or 0) > cpus or (self.gpus or 0) > gpus):
                raise InputError(f"a worker cannot have more than this machine's {cpus:g} CPUs and {gpus:g} GPUs")
            yield {
                "num_cpus": self.cpus or min(cpus or _DEFAULT_CPUS, _DEFAULT_CPUS),
                "num_gpus": min(gpus, 1) if self.gpus is None else self.gpus,
            }
        finally:
            ray.shutdown()


def run_jobs(
    entries: Sequence[BatchEntry], cluster: Cluster, directory: Path
) -> Iterator[tuple[BatchEntry, JobResult]]:
    """Yield each entry as its job ends. A job whose worker dies is retried."""
    if not entries:
        return
    remove_orphaned_staging(directory)
    # The partial output of a killed worker is deleted with the staging directory.
    with create_staging_directory(directory.resolve()) as staging_directory, cluster.connect() as resources:
        import ray

        task = ray.remote(max_retries=_MAX_RETRIES, max_calls=0, **resources)(run_staged_job)
        running: dict[Any, BatchEntry] = {
            task.remote(entry.job, staging_directory, entry.is_directory): entry for entry in entries
        }
        while running:
            # Ray would replace an exception from a signal handler by its own.
            with defer_signals():
                finished, _ = ray.wait(list(running), timeout=_POLL_INTERVAL_S)
            for reference in finished:
                try:
                    result = ray.get(reference)
                except ray.exceptions.RayError as error:
                    result = JobResult("failed", None, _format_error(getattr(error, "cause", error)))
                yield running.pop(reference), result


def _format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
