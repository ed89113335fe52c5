"""Reprojecting events into the frame camera of a two-camera rig."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..events.recording import Recording
from ..events.timing import assign_timestamps, describe_unknown_start
from .frames import FrameSource, get_frame_path, open_frame_source
from .options import FrameTiming, RegistrationOptions

if TYPE_CHECKING:
    from ..registration.register import Registration


def register_events(
    recording: Recording, options: RegistrationOptions = RegistrationOptions(), *, frames: FrameSource = None
) -> "Registration":
    """Return the recording as the camera of `frames` sees it. The recording's filters do not apply to that camera."""
    from ..registration.register import register_recording

    register = partial(
        register_recording,
        calibration=options.calibration,
        event_camera=options.event_camera,
        distance=options.distance,
        full_size=options.full_size,
    )
    if frames is None and not len(recording.frames) and options.timing == FrameTiming():
        return register(recording)
    name, reference, span = str(get_frame_path(frames) or recording.name), recording, recording.source_recording
    images, timing, has_start = open_frame_source(frames, recording, options.timing)
    if not has_start:
        raise InputError(describe_unknown_start(name))
    if timing.estimate_offset and options.calibration:
        # The offset is estimated by comparing images, so both must show the same view.
        first_frame = replace(images.select_frames([0]), t_us=np.array([recording.start_us]))
        reference = register(recording, first_frame).recording
    images, messages = assign_timestamps(images, timing, reference, name)
    if (timing.has_source or timing.offset_ms) and (images.t_us[-1] < span.start_us or images.t_us[0] > span.end_us):
        raise InputError(
            f"{name}: the frames, from {images.t_us[0]} to {images.t_us[-1]} us, are all outside the events, from "
            f"{span.start_us} to {span.end_us} us. Check their times and --offset-ms"
        )
    return register(replace(recording, notes=(*recording.notes, *messages)), images)
