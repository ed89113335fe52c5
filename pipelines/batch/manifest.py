"""`batch.json`: a batch's settings, and each input's output name and fingerprint, so that a rerun is exact."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core.atomic import write_atomically
from ..errors import InputError
from ..media.output_paths import require_empty_directory

MANIFEST_NAME = "batch.json"
_RELEASED_DEFAULTS = {"factor": 4, "offset_ms": 0, "svd_size": "448x320"}
"""Defaults that have changed since the release whose manifests have no fingerprints."""


@dataclass(frozen=True)
class Manifest:
    settings: dict[str, Any]
    outputs: dict[str, str] = field(default_factory=dict)
    """The output's name, by the input's absolute path."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of everything that each output was made from, by the output's name."""

    def save(self, directory: Path) -> None:
        with write_atomically(directory / MANIFEST_NAME) as staged_path:
            staged_path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def load_manifest(directory: Path, settings: dict[str, Any], defaults: Mapping[str, Any]) -> Manifest:
    """The manifest of an earlier run with the same `settings`, or an empty one.

    An option that the earlier run did not have counts as its entry in `defaults`.
    """
    path = directory / MANIFEST_NAME
    if not path.exists():
        require_empty_directory(directory)
        return Manifest(settings)
    try:
        stored = json.loads(path.read_bytes())
        previous_settings = {**defaults, **stored["settings"]}
        if "fingerprints" not in stored:
            previous_settings |= {
                name: settings[name]
                for name, value in _RELEASED_DEFAULTS.items()
                if name in settings and settings[name] == defaults[name] and previous_settings[name] == value
            }
        outputs = {file: Path(name).name for file, name in stored["outputs"].items()}
        fingerprints = dict(stored.get("fingerprints", {}))
        if {"", ".."} & set(outputs.values()):
            raise ValueError("an output has no name")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is damaged; choose another output directory") from error
    changed = [name for name in sorted(settings) if previous_settings.get(name, settings[name]) != settings[name]]
    if changed and any((directory / name).exists() for name in outputs.values()):
        earlier = ", ".join(f"{name.replace('_', '-')} {previous_settings[name]}" for name in changed)
        raise InputError(f"{directory}: holds outputs made with other settings ({earlier}); choose another directory")
    return Manifest(settings) if changed else Manifest(settings, outputs, fingerprints)
