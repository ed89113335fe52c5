"""Whether an output of an earlier run was made from the inputs and weights as they are now."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.assets import COMPACT_WEIGHTS
from ..formats.decoding.files import get_file_version
from ..formats.fingerprint import list_input_files


class InputVersions:
    """The state of the inputs at the start of a batch. An input that several jobs share is scanned once."""

    def __init__(self, output_directory: Path, uses_models: bool) -> None:
        self._output_directory = output_directory
        self._cache: dict[Path, tuple[bytes, int]] = {}
        # Installing resets modification times, so the built-in weights are identified by content.
        weights = sorted(COMPACT_WEIGHTS.parent.glob("*.safetensors")) if uses_models else []
        self._weights_digest = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in weights)

    def compute_fingerprint(self, inputs: Iterable[Path]) -> str:
        return hashlib.sha256(self._weights_digest + b"".join(self._scan(path)[0] for path in inputs)).hexdigest()

    def is_newer(self, inputs: Iterable[Path], output: Path) -> bool:
        """For a manifest without fingerprints: whether any input was modified after `output`."""
        return any(self._scan(path)[1] > output.stat().st_mtime_ns for path in inputs)

    def _scan(self, path: Path) -> tuple[bytes, int]:
        """A digest and the latest modification time. The batch's own outputs may lie inside an input directory."""
        if path not in self._cache:
            versions = {}
            for file in list_input_files(path):
                if file == path or not file.resolve().is_relative_to(self._output_directory):
                    with suppress(OSError):
                        versions[str(file)] = get_file_version(file)
            latest_ns = max((modified_ns for _, modified_ns in versions.values()), default=0)
            self._cache[path] = hashlib.sha256(ascii(versions).encode()).digest(), latest_ns
        return self._cache[path]
