"""The settings of a simulated event sensor, and presets for real ones."""

from dataclasses import dataclass, field, fields, replace

from ..errors import InputError

MIN_THRESHOLD = 0.02


def _define_setting(default: float, minimum: float, maximum: float, description: str) -> float:
    return field(default=default, metadata={"range": (minimum, maximum), "meaning": description})


@dataclass(frozen=True)
class Sensor:
    """A pixel fires when log(image ** gamma + dark) has changed by a threshold since its last event."""

    threshold: float = _define_setting(
        0.2, MIN_THRESHOLD, 5, "Contrast threshold: the change of log radiance that triggers an event."
    )
    imbalance: float = _define_setting(1, 0.1, 10, "Ratio of ON to OFF events over a closed brightness cycle.")
    mismatch: float = _define_setting(0, 0, 1, "Relative standard deviation of the threshold across pixels.")
    jitter: float = _define_setting(0, 0, 1, "Relative standard deviation of a pixel's threshold across events.")
    gamma: float = _define_setting(1, 0.1, 4, "Decoding exponent: 2.2 linearizes display images; 1 leaves them as is.")
    dark: float = _define_setting(0.02, 1e-6, 1, "Dark current, as a fraction of white.")
    refractory_us: float = _define_setting(0, 0, 1e6, "Refractory period in microseconds. Change during it is lost.")
    cutoff_hz: float = _define_setting(
        0, 0, 1e6, "Bandwidth at white in Hz, falling to a tenth at black. 0 is unlimited."
    )
    rise_lag: float = _define_setting(1, 0.1, 100, "How many times slower a pixel follows brightening than darkening.")
    leak_hz: float = _define_setting(0, 0, 100, "Leak rate: ON events per pixel per second, from reference drift.")
    shot_hz: float = _define_setting(0, 0, 1000, "Shot noise events per pixel per second at black; a quarter at white.")
    hot_share: float = _define_setting(0, 0, 1, "Fraction of hot pixels, which fire regardless of the scene.")
    hot_hz: float = _define_setting(100, 0, 1e4, "Median event rate of a hot pixel, in Hz.")
    flicker: float = _define_setting(0, 0, 0.99, "Modulation depth of lamp flicker, as a fraction of the radiance.")
    flicker_hz: float = _define_setting(100, 1, 2000, "Rate of lamp flicker in Hz: twice the mains frequency.")
    uses_midpoint_rule: bool = False
    """Approximate the log change by difference / mean, as DVS-Voltmeter does. It underestimates large steps."""
    has_random_reference: bool = True
    """Initialize each reference randomly between the thresholds, as in a camera that is already running."""
    resets_reference: bool = False
    """Reset the reference at every frame, so that subthreshold change does not accumulate."""

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in RANGES.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise InputError(f"sensor {name} must be from {minimum:g} to {maximum:g}, not {getattr(self, name):g}")


DESCRIPTIONS: dict[str, str] = {each.name: each.metadata["meaning"] for each in fields(Sensor) if each.metadata}
RANGES: dict[str, tuple[float, float]] = {each.name: each.metadata["range"] for each in fields(Sensor) if each.metadata}

# DVS-Voltmeter's DVS346 constants: k1 = 5.265 thresholds per log unit, k2 = 20 of 255, k4 and k5 for the leak.
_VOLTMETER = Sensor(threshold=1 / 5.265, jitter=0.01, dark=20 / 255, leak_hz=0.7, uses_midpoint_rule=True)
DEFAULT_PRESET = "davis"
PRESETS = {
    "davis": Sensor(
        threshold=0.35, imbalance=1.1, mismatch=0.1, jitter=0.08, gamma=2.2, dark=0.008,
        refractory_us=500, cutoff_hz=400, leak_hz=0.1, shot_hz=0.2, hot_share=2e-4,
    ),
    "prophesee": Sensor(
        threshold=0.3, imbalance=1.2, mismatch=0.06, jitter=0.06, gamma=2.2, dark=0.003,
        refractory_us=50, cutoff_hz=3000, leak_hz=0.01, shot_hz=0.1, hot_share=2e-5, hot_hz=300,
    ),
    "voltmeter": _VOLTMETER,
    # UniE2F's dataset ran DVS-Voltmeter on each pair of frames alone.
    "unie2f": replace(_VOLTMETER, jitter=0, leak_hz=0, has_random_reference=False, resets_reference=True),
    "ideal": Sensor(has_random_reference=False),
}  # fmt: skip
