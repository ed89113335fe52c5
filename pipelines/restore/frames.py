"""Lazy deblurring of a frame sequence."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import InputError
from ..events.recording import Frames, Recording
from ..events.timing import validate_coverage, validate_exposures
from ..events.voxels import voxelize
from ..nn.image_ops import convert_to_tensor
from .deblur import DeblurNetwork, Deblurrer
from .event_response import EventResponse, fit_event_response
from .transfer import decode_srgb, encode_srgb

_FIT_FRAME_COUNT = 9


def require_durations(frames: Frames, recording: Recording) -> None:
    if frames.exposure_us is None or not (frames.exposure_us > 0).all():
        raise InputError(
            f"{recording.name}: deblurring needs each frame's exposure time, with a unit or as a "
            "fraction of a second, such as 4 ms or 1/250"
        )
    validate_exposures(recording, frames.exposure_us.max())


def deblur_frames(
    frames: Frames, recording: Recording | None, network: DeblurNetwork, *,
    exposures: NDArray[np.float64] | None = None, linear: bool = False, correct_sensor: bool = True,
) -> Frames:  # fmt: skip
    """Return float RGB frames in the input's encoding, sRGB unless `linear`. `exposures` are in any common unit."""
    decode, encode = (torch.clone, torch.clone) if linear else (decode_srgb, encode_srgb)
    durations_us = np.zeros(len(frames)) if frames.exposure_us is None else frames.exposure_us
    if exposures is None:
        exposures = durations_us if frames.relative_exposure is None else frames.relative_exposure
    gains = (exposures / np.median(exposures) if (exposures > 0).all() else np.ones(len(frames))).tolist()
    voxels, event_response = None, EventResponse()
    if recording is not None:
        require_durations(frames, recording)
        validate_coverage(recording, int(frames.t_us[0]), int(frames.t_us[-1]), durations_us.max(), "frames")
        voxels = voxelize(recording, correct_sensor=correct_sensor)
        first_index = max((len(frames) - _FIT_FRAME_COUNT) // 2, 0)
        subset = frames.select_frames(range(first_index, min(first_index + _FIT_FRAME_COUNT, len(frames))))
        radiance = torch.cat([decode(convert_to_tensor(frame)) for frame in subset])
        subset_gains = gains[first_index : first_index + len(subset)]
        event_response = fit_event_response(voxels, radiance, subset_gains, subset.t_us.tolist())
    deblur = Deblurrer(network, voxels, event_response)

    def load(index: int) -> NDArray[np.float32]:
        blurred = decode(convert_to_tensor(frames.load(index)))
        radiance = deblur(blurred, gains[index], int(frames.t_us[index]), durations_us[index])
        return encode(radiance)[0].movedim(0, -1).clamp(0, 1).numpy()

    return replace(frames, load=load)
