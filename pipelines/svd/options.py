"""SVD's files and run options. Importing this module does not import torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from ..core.parsing import parse_size
from ..errors import InputError

HUB_ID = "stabilityai/stable-video-diffusion-img2vid-xt"
UNIE2F_URL = "https://github.com/CS-GangXu/UniE2F"
PRESETS = ("fast", "paper")
RELEASED_SIZE = "448x320"
AUTO_SIZE = "auto"
SENSOR_SIZE = "sensor"
BASE_ENCODER: Final = "base"
CHUNK_FRAMES = 12
_SIZE_MULTIPLE = 64
_LATENT_STRIDE = 8
_RELEASED_HEIGHT, _RELEASED_WIDTH = 320, 448


@dataclass(frozen=True)
class SvdOptions:
    base: Path | str = HUB_ID
    """A diffusers directory as a Path, or a Hugging Face id as a str."""
    unet: Path | None = None
    event_encoder: Path | Literal["base"] | None = None
    """The encoder that `unet` was trained with, required with it: a file, or "base" for the base's own encoder."""
    resnet: Path | None = None
    preset: str = PRESETS[0]
    size: str = AUTO_SIZE
    """The working size: WxH, "auto" for the released pixel count at the sensor's aspect ratio, or "sensor" for the
    sensor's size rounded up."""
    download: bool = False

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InputError(f"the preset must be {' or '.join(PRESETS)}, not {self.preset}")
        self.compute_working_size(1, 1)

    def compute_working_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) at which frames of the input size are sampled."""
        mode = self.size.strip().lower() or AUTO_SIZE
        if mode == AUTO_SIZE and height and width:
            scale = math.sqrt(_RELEASED_HEIGHT * _RELEASED_WIDTH / (height * width)) / _LATENT_STRIDE
            return _LATENT_STRIDE * max(round(scale * height), 2), _LATENT_STRIDE * max(round(scale * width), 2)
        if mode == SENSOR_SIZE:
            return _SIZE_MULTIPLE * math.ceil(height / _SIZE_MULTIPLE), _SIZE_MULTIPLE * math.ceil(
                width / _SIZE_MULTIPLE
            )
        columns, rows = (mode != AUTO_SIZE and parse_size(mode)) or (_RELEASED_WIDTH, _RELEASED_HEIGHT)
        if min(columns, rows) < 2 * _LATENT_STRIDE or columns % _LATENT_STRIDE or rows % _LATENT_STRIDE:
            raise InputError(
                f"SVD's size must be {AUTO_SIZE}, {SENSOR_SIZE}, or multiples of 8 from 16 up, not {self.size}"
            )
        return rows, columns
