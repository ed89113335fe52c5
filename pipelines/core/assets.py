"""Paths of the bundled weights and samples."""

from pathlib import Path

ASSETS = Path(__file__).resolve().parents[2] / "assets"
COMPACT_WEIGHTS = ASSETS / "compact_video.safetensors"
FLOW_WEIGHTS = ASSETS / "flow.safetensors"
RESIDUAL_WEIGHTS = ASSETS / "residual.safetensors"
DEBLUR_WEIGHTS = ASSETS / "deblur.safetensors"
ALIGN_WEIGHTS = ASSETS / "hdr_align.safetensors"
FUSION_WEIGHTS = ASSETS / "hdr_fusion.safetensors"
SAMPLE_BRACKET = ASSETS / "sample_bracket.h5"
SAMPLE = ASSETS / "sample_city.h5"
SAMPLE_VIDEO = ASSETS / "sample_city.mp4"
