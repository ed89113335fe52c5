"""Simulating events from a video, and moving brackets from HDR images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..events.recording import Frames, Recording
from .options import BracketSimulationOptions, SimulationOptions
from .results import record_warnings

if TYPE_CHECKING:
    from ..training.data.hdr_scenes import SimulatedBracket


def simulate_events(
    source: str | Path | Frames | Sequence[NDArray[Any]] | NDArray[Any],
    options: SimulationOptions = SimulationOptions(),
) -> Recording:
    """Return a lazy recording of a video, a directory of images, or frames in memory.

    Each read runs the sensor from the start, so save or materialize it before reading it in parts.
    """
    from ..events.simulator import add_timestamps, simulate
    from ..media.sequences import open_sequence

    with record_warnings() as messages:
        if isinstance(source, str | Path):
            recording = simulate(open_sequence(Path(source), options.fps), options.sensor, options.seed, str(source))
        elif fps := options.fps:
            recording = simulate(lambda: add_timestamps(source, fps), options.sensor, options.seed)
        elif isinstance(source, Frames):
            recording = simulate(lambda: zip(source.t_us.tolist(), source, strict=True), options.sensor, options.seed)
        else:
            raise InputError("images have no frame rate; set fps, or give their times")
    return replace(recording, notes=(*recording.notes, *messages))


def simulate_brackets(directory: Path, options: BracketSimulationOptions) -> Iterator["SimulatedBracket"]:
    """Yield scenes that are composed of the HDR images in `directory`, each with a random sensor."""
    from ..hdr.bracket import compute_exposure_ratios, validate_bracket
    from ..media.exposures import parse_exposures
    from ..training.data.hdr_scenes import load_hdr_textures, simulate_bracket

    stops = None
    if options.evs:
        exposures = parse_exposures(f"EV\n{options.evs}", "evs").relative_exposure
        ratios, _ = compute_exposure_ratios(validate_bracket(len(exposures), exposures, "evs"), None, "evs")
        stops = np.log2(ratios).tolist()
    textures = [texture for split in load_hdr_textures(directory) for texture in split]
    rng, (width, height) = np.random.default_rng(options.seed), options.size
    return (simulate_bracket(textures, height, width, rng, stops) for _ in range(options.count))
