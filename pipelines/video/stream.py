"""Video from a live camera: events and keyframes go in as they arrive, and frames come out with bounded latency."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from ..events.recording import Events
from ..events.timing import has_same_aspect
from ..motion.flow import FlowNetwork
from .anchors.online import OnlineRenderer
from .anchors.planner import AnchorPlanner
from .chunks import TimedFrames, convert_to_output
from .compact import CompactModel
from .sampling import MAX_PIXELS, convert_to_gray

MAX_FRAMES_PER_CALL = 1000
"""A larger jump in time is taken for a clock error, since a call returns all of its frames in memory."""


class StreamFrame(NamedTuple):
    t_us: int
    image: Tensor
    """(h, w, 3) in 0..1, on the CPU."""


class VideoStream:
    """Renders a frame every 1/`fps` seconds of event time, starting one period after the first input.

    The frame at time t is returned by the first call whose time reaches t + `latency_us`, or earlier. The result
    does not depend on how the input is divided among calls. Memory does not grow with the stream's length.
    """

    def __init__(
        self,
        width: int,
        height: int,
        fps: float,
        *,
        model: CompactModel | None = None,
        lookahead_us: int = 0,
        keyframe_delay_us: int = 0,
        correct_sensor: bool = True,
        color: bool = True,
    ) -> None:
        """`lookahead_us` is how long a frame may wait for later events and the next keyframe. 0 is causal.

        `keyframe_delay_us` is how far the events may be ahead when a keyframe arrives.
        """
        if not (min(width, height) >= 1 and width * height <= MAX_PIXELS and 1e-6 <= fps <= 1e6):
            raise InputError(
                f"VideoStream: width×height={width}×{height} must be 1 to {MAX_PIXELS:,} pixels, "
                f"and fps={fps} above 0 and at most 1,000,000"
            )
        if not min(lookahead_us, keyframe_delay_us) >= 0:
            raise InputError(f"VideoStream: {lookahead_us=} and {keyframe_delay_us=} must not be negative")
        model = model or CompactModel.load()
        if not isinstance(model, CompactModel):
            raise InputError(f"VideoStream: model must be a CompactModel, not {type(model).__name__}")
        self.latency_us = lookahead_us + keyframe_delay_us
        self._size, self._period_us, self._color = (height, width), 1e6 / fps, color
        self._lookahead_us, self._keyframe_delay_us = lookahead_us, keyframe_delay_us
        self._correct_sensor = correct_sensor
        flow = FlowNetwork.load(None, model.device, model.precision)
        self._renderer = OnlineRenderer(model, flow, causal=lookahead_us == 0, color=color)
        self._planner: AnchorPlanner | None = None
        self._events: deque[Events] = deque()
        self._keyframes: deque[tuple[int, NDArray[Any]]] = deque()
        self._keyframe_size: tuple[int, ...] | None = None
        self._start_us: int | None = None
        self._time_us: int | None = None
        """No event may be earlier than this."""
        self._stop_us: int | None = None
        """The time of the last frame or keyframe passed to the planner."""
        self._frame_count, self._is_closed = 0, False
        self._waiting_us: deque[int] = deque()
        """The times of frames that are planned and not yet returned."""

    def push_events(self, events: Events) -> list[StreamFrame]:
        """Add events that are sorted by time, and return the frames that they complete."""
        if not len(events):
            return []
        height, width = self._size
        if events.x.max() >= width or events.y.max() >= height:
            raise InputError(f"VideoStream: events must lie inside the {width}×{height} sensor")
        if (events.t_us[1:] < events.t_us[:-1]).any():
            raise InputError("VideoStream: events must be sorted by time")
        self._advance_time(int(events.t_us[0]), int(events.t_us[-1]))
        # Camera drivers reuse their buffers.
        self._events.append(Events.join([events]))
        return self._render_until(int(events.t_us[-1]) - self._keyframe_delay_us)

    def push_keyframe(self, image: NDArray[Any], t_us: int) -> None:
        """Add a camera frame, (h, w) or (h, w, 3), with its mid-exposure time. Later results have its size."""
        image, size = np.array(image), self._keyframe_size or np.shape(image)[:2]
        is_valid = image.ndim >= 2 and image.shape[2:] in ((), (3,)) and image.shape[:2] == size and image.size
        if self._is_closed or not is_valid or not has_same_aspect(size[::-1], self._size[::-1]):
            raise InputError(
                f"VideoStream: a keyframe needs an open stream, a gray or RGB image with the sensor's aspect ratio, "
                f"and the size of the first keyframe; got shape {image.shape}"
            )
        if self._keyframes and t_us <= self._keyframes[-1][0]:
            raise InputError(f"VideoStream: keyframe t_us={t_us} must be later than {self._keyframes[-1][0]}")
        if self._planner and self._stop_us is not None and t_us <= self._stop_us:
            raise InputError(
                f"VideoStream: keyframe t_us={t_us} arrived after rendering reached {self._stop_us}; "
                f"increase keyframe_delay_us={self._keyframe_delay_us}"
            )
        self._keyframe_size = size
        self._keyframes.append((int(t_us), image))

    def advance_to(self, t_us: int) -> list[StreamFrame]:
        """Declare that no event before `t_us` will follow, and return the frames that this completes."""
        self._advance_time(t_us, t_us)
        return self._render_until(t_us - self._keyframe_delay_us)

    def close(self) -> list[StreamFrame]:
        """Return the remaining frames up to the last event, keyframe or `advance_to` time."""
        if self._is_closed or self._time_us is None:
            self._is_closed = True
            return []
        end_us = max([self._time_us, *(t_us for t_us, _ in self._keyframes)])
        frames = self._render_until(end_us) + list(map(self._convert_frame, self._flush_frames(end_us)))
        self._is_closed = True
        return frames

    def _advance_time(self, first_us: int, last_us: int) -> None:
        if self._is_closed:
            raise InputError("VideoStream: the stream is closed")
        previous_us = first_us if self._time_us is None else self._time_us
        if first_us < previous_us:
            raise InputError(f"VideoStream: t_us={first_us} is earlier than the previous input at {previous_us}")
        if last_us - previous_us > MAX_FRAMES_PER_CALL * self._period_us:
            raise InputError(
                f"VideoStream: one call from t_us={previous_us} to {last_us} would return over "
                f"{MAX_FRAMES_PER_CALL:,} frames; push shorter pieces, and call advance_to during silence"
            )
        self._time_us = last_us
        if self._start_us is None:
            self._start_us = first_us

    def _render_until(self, horizon_us: int) -> list[StreamFrame]:
        assert self._start_us is not None
        if horizon_us <= self._start_us and not self._planner:
            return []
        if not self._planner:
            self._start_us = min([self._start_us, *(t_us for t_us, _ in self._keyframes)])
            self._planner = AnchorPlanner(self._start_us, self._size[1], self._size[0], self._correct_sensor)
        return list(map(self._convert_frame, self._generate_frames(horizon_us)))

    def _generate_frames(self, horizon_us: int) -> TimedFrames:
        assert self._start_us is not None
        while True:
            frame_us = self._start_us + round((self._frame_count + 1) * self._period_us)
            stop_us = min([frame_us, *(t_us for t_us, _ in self._keyframes)])
            deadline_us = self._waiting_us[0] + self._lookahead_us if self._waiting_us else stop_us + 1
            if min(stop_us, deadline_us) > horizon_us:
                break
            if deadline_us < stop_us:
                yield from self._flush_frames(deadline_us)
                continue
            keyframe = self._keyframes.popleft()[1] if self._keyframes and self._keyframes[0][0] == stop_us else None
            if is_frame := stop_us == frame_us:
                self._frame_count += 1
                self._waiting_us.append(stop_us)
            yield from self._close_interval(stop_us, is_frame, keyframe)
        yield from self._submit_events(horizon_us)

    def _submit_events(self, end_us: int) -> TimedFrames:
        assert self._planner
        while self._events and self._events[0].t_us[0] < end_us:
            events = self._events.popleft()
            if (count := int(np.searchsorted(events.t_us, end_us))) < len(events):
                self._events.appendleft(events[count:])
            self._stop_us = int(events.t_us[count - 1])
            for interval in self._planner.add_events(events[:count]):
                yield from self._renderer.add_interval(interval)

    def _close_interval(
        self, t_us: int, is_frame: bool, keyframe: NDArray[Any] | None, force_anchor: bool = False
    ) -> TimedFrames:
        assert self._planner
        yield from self._submit_events(t_us)
        self._stop_us = t_us
        for interval in self._planner.close_interval(t_us, is_frame, keyframe, force_anchor):
            yield from self._renderer.add_interval(interval)

    def _flush_frames(self, t_us: int) -> TimedFrames:
        """Finish every waiting frame with the input before `t_us`."""
        if self._waiting_us:
            yield from self._close_interval(t_us, False, None, force_anchor=True)
            yield from self._renderer.flush_frames()

    def _convert_frame(self, frame: tuple[int, Tensor]) -> StreamFrame:
        self._waiting_us.popleft()
        return StreamFrame(frame[0], convert_to_output(frame[1] if self._color else convert_to_gray(frame[1])))
