"""Synthetic HDR images for the bracket simulator."""

import numpy as np
from synthetic_scenes import create_texture

from eventframes.pipelines.media.hdr_images import write_exr


def write_hdr_images(directory):
    """Write a training image and a validation image, each a color texture that spans 14 stops."""
    tint = np.dstack([0.5 + create_texture(seed=seed) for seed in (1, 2, 3)])
    for name, seed in (("training.exr", 0), ("validation.exr", 4)):
        write_exr(tint * 2 ** (14 * create_texture(seed=seed)[..., None]), directory / name)
    return directory
