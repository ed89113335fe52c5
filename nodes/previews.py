"""What a node shows: an image and a few lines of text."""

from typing import Any

import numpy as np
import torch
from comfy_api.latest import ui
from numpy.typing import NDArray

from ..pipelines.events.recording import Recording


def create_preview(text: str, image: NDArray[np.float32]) -> dict[str, Any]:
    return {**ui.PreviewImage(torch.from_numpy(image)[None]).as_dict(), **ui.PreviewText(text).as_dict()}


def create_recording_preview(recording: Recording, start_s: float = 0.0) -> dict[str, Any]:
    from ..pipelines.events.preview import render_overview

    summary, image = render_overview(recording, start_s)
    return create_preview(str(summary), image)
