"""Locating and downloading the SVD base model."""

from pathlib import Path

from ..errors import InputError

TUNED_BLOCK_NAME = "temporal_transformer_block"
"""Substring of the name of every U-Net parameter that UniE2F fine-tunes."""
_COMPONENTS = ("unet", "vae", "image_encoder")
_DOWNLOAD_PATTERNS = [
    *(f"{component}/config.json" for component in _COMPONENTS),
    "*/*.fp16.safetensors",
    "vae/*model.safetensors",
]


def find_base_model(base: Path | str, download: bool) -> Path:
    """Return the model directory. A str is a Hugging Face id, read from the cache unless `download` is set."""
    if isinstance(base, str):
        from huggingface_hub import snapshot_download

        try:
            base = Path(snapshot_download(base, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=not download))
        except (OSError, ValueError) as error:
            cause = (
                "could not be downloaded from Hugging Face"
                if download
                else "is not downloaded; enable the download option"
            )
            raise InputError(f"{base}: is not an SVD directory, and as a hub id it {cause}") from error
    for component in _COMPONENTS:
        if not (base / component / "config.json").is_file() or not any((base / component).glob("*.safetensors")):
            raise InputError(
                f"{base}: is not SVD in diffusers' layout: {component} needs a config.json and safetensors"
            )
    return base
