"""The event pixel model, used by the simulator and by training."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.jit import compile_kernel
from .recording import Events
from .sensor import MIN_THRESHOLD, Sensor

_MAX_EVENTS_PER_STEP = 2048
"""Per pixel. It exceeds the dynamic range of any image divided by `MIN_THRESHOLD`."""


class PixelArray:
    """The state of a simulated sensor, driven by a sequence of gray float32 images with white at 1."""

    def __init__(self, sensor: Sensor, image: NDArray[np.float32], t_us: int, rng: np.random.Generator) -> None:
        self.sensor, self.rng, self.t_us, self.width = sensor, rng, t_us, image.shape[1]
        count = image.size
        self.radiance = self._compute_radiance(image)
        self.log_radiance = np.log(self.radiance)
        """The photoreceptor's input; `voltage` is its low-pass filtered output."""
        self.voltage = self.log_radiance
        nominal = sensor.threshold * np.array([[sensor.imbalance**0.5], [sensor.imbalance**-0.5]])
        spread = rng.standard_normal(count) + 0.5 * rng.standard_normal((2, count))
        self.thresholds = np.maximum(nominal * np.exp(0.9 * sensor.mismatch * spread), MIN_THRESHOLD).astype(np.float32)
        offset = rng.random(count) * self.thresholds[0] - rng.random(count) * self.thresholds[1]
        self.reference = (self.log_radiance + sensor.has_random_reference * offset).astype(np.float32)
        self.threshold_jitter = np.ones(count, np.float32)
        self.refractory_remaining_us = np.full(count, -1, np.float32)
        self.hot_indices = rng.choice(count, rng.binomial(count, sensor.hot_share), replace=False)
        self.hot_hz = sensor.hot_hz * rng.lognormal(0, 1, len(self.hot_indices))
        self.hot_on_fraction = rng.beta(0.5, 0.3, len(self.hot_indices))

    def advance(self, image: NDArray[np.float32], t_us: int) -> Events:
        """Return the unsorted events since the previous image. Log radiance is interpolated linearly."""
        sensor, radiance = self.sensor, self._compute_radiance(image)
        first = self.log_radiance
        if sensor.resets_reference:
            self.reference = self.voltage.copy()
        if sensor.uses_midpoint_rule:
            last = first + 2 * (radiance - self.radiance) / (radiance + self.radiance)
        else:
            last = np.log(radiance)
        self.radiance, self.log_radiance = radiance, last
        # Flicker and low-pass filtering make the voltage nonlinear in time, so the interval is subdivided.
        seconds = (t_us - self.t_us) / 1e6
        step_count = max(1, min(math.ceil(seconds * sensor.cutoff_hz / 4), 4))
        if sensor.flicker:
            step_count = max(step_count, math.ceil(8 * seconds * sensor.flicker_hz))
        parts = [self._sample_noise(t_us)]
        ends_us = self.t_us + (t_us - self.t_us) * np.arange(1, step_count + 1) // step_count
        for step, end_us in enumerate(ends_us.tolist(), 1):
            if end_us > self.t_us:
                target = last if step == step_count else first + (last - first) * (step / step_count)
                parts += self._step(target, end_us)
        index, times_us, polarity = map(np.concatenate, zip(*parts, strict=True))
        y, x = np.divmod(index.astype(np.uint32), np.uint32(self.width))
        return Events.create(x, y, times_us, polarity)

    def _compute_radiance(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        radiance: NDArray[np.float32] = np.maximum(image.ravel(), 0) ** np.float32(self.sensor.gamma) + np.float32(
            self.sensor.dark
        )
        return radiance

    def _step(self, target: NDArray[np.float32], t_us: int) -> list[tuple[NDArray[Any], ...]]:
        sensor, span_us, before = self.sensor, t_us - self.t_us, self.voltage
        if sensor.flicker:
            target = target + math.log1p(sensor.flicker * math.sin(2 * math.pi * sensor.flicker_hz * t_us / 1e6))
        if sensor.cutoff_hz:
            rate = (2 * math.pi * sensor.cutoff_hz * span_us / 1e6) * (0.1 + 0.9 * np.minimum(self.radiance, 1))
            rate = np.where(target > before, rate / sensor.rise_lag, rate)
            target = target + (before - target) * np.exp(-np.minimum(rate, 20))
        if sensor.leak_hz:
            self.reference -= self.thresholds[1] * (sensor.leak_hz * span_us / 1e6)
        parts: list[tuple[NDArray[Any], ...]] = []
        pixel, capacity = 0, len(target) + _MAX_EVENTS_PER_STEP
        while pixel < len(target):
            index, offsets_us = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
            polarity = np.empty(capacity, np.uint8)
            pixel, count = _emit_crossings(
                before, target, self.reference, self.thresholds, self.threshold_jitter, self.refractory_remaining_us,
                float(span_us), float(sensor.refractory_us), float(sensor.jitter), self.rng, pixel, index, offsets_us,
                polarity,
            )  # fmt: skip
            parts.append((index[:count], offsets_us[:count] + self.t_us, polarity[:count]))
        self.voltage, self.t_us = target, t_us
        return parts

    def _sample_noise(self, t_us: int) -> tuple[NDArray[Any], ...]:
        rng, seconds, pixel_count = self.rng, (t_us - self.t_us) / 1e6, len(self.radiance)
        shot_pixels = rng.integers(pixel_count, size=rng.poisson(self.sensor.shot_hz * seconds * pixel_count))
        shot_pixels = shot_pixels[rng.random(len(shot_pixels)) > 0.75 * np.minimum(self.radiance[shot_pixels], 1)]
        hot_counts = rng.poisson(self.hot_hz * seconds)
        index = np.concatenate([shot_pixels, self.hot_indices.repeat(hot_counts)])
        on_fraction = np.concatenate([np.full(len(shot_pixels), 0.5), self.hot_on_fraction.repeat(hot_counts)])
        times_us = self.t_us + (rng.random(len(index)) * (t_us - self.t_us)).astype(np.int64)
        return index, times_us, (rng.random(len(index)) < on_fraction).astype(np.uint8)


@compile_kernel
def _emit_crossings(
    before: NDArray[np.float32], after: NDArray[np.float32], reference: NDArray[np.float32],
    thresholds: NDArray[np.float32], threshold_jitter: NDArray[np.float32],
    refractory_remaining_us: NDArray[np.float32], span_us: float, refractory_us: float, jitter: float,
    rng: np.random.Generator, first_pixel: int, index: NDArray[np.int64], offsets_us: NDArray[np.int64],
    polarity: NDArray[np.uint8],
) -> tuple[int, int]:  # fmt: skip
    """Write the threshold crossings of a linear ramp until the buffers are full. Return (next pixel, event count)."""
    count = 0
    for pixel in range(first_pixel, len(after)):
        if count + _MAX_EVENTS_PER_STEP > len(index):
            return pixel, count
        start, end, level = before[pixel], after[pixel], reference[pixel]
        offset_us, refractory_end_us = 0.0, float(refractory_remaining_us[pixel])
        for _ in range(_MAX_EVENTS_PER_STEP):
            if refractory_end_us >= span_us:
                break
            if refractory_end_us >= 0:
                offset_us, refractory_end_us = refractory_end_us, -1.0
                level = start + (end - start) * offset_us / span_us
            on = 1 if end > level else 0
            threshold = thresholds[on, pixel] * threshold_jitter[pixel]
            if abs(end - level) < threshold:
                break
            level += threshold if on else -threshold
            fraction = (level - start) / (end - start) if end != start else -1.0
            # A crossing outside the ramp is a leak event, and gets a uniformly random time within the step.
            offset_us = max(offset_us, span_us * (fraction if 0 <= fraction <= 1 else rng.random()))
            index[count], offsets_us[count], polarity[count] = pixel, min(int(offset_us), int(span_us) - 1), on
            count += 1
            if jitter > 0:
                threshold_jitter[pixel] = max(0.3, 1 + jitter * 3.46 * (rng.random() - 0.5))
            if refractory_us > 0:
                refractory_end_us = offset_us + refractory_us
        reference[pixel] = level
        refractory_remaining_us[pixel] = refractory_end_us - span_us if refractory_end_us >= 0 else -1
    return len(after), count
