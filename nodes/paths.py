"""The files that a graph may name. No input value can select a path outside the host's directories."""

import os
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import folder_paths
from comfy_api.latest import io

from ..pipelines.core.assets import SAMPLE, SAMPLE_BRACKET, SAMPLE_VIDEO
from ..pipelines.core.discovery import find_files
from ..pipelines.errors import InputError
from ..pipelines.formats.fingerprint import compute_fingerprint

CITY = "sample: city"
_SAMPLES = {CITY: SAMPLE, "sample: bracket": SAMPLE_BRACKET}
RECORDINGS = "event_recordings"
"""The key in `extra_model_paths.yaml` for further directories of recordings."""
MODELS = "eventframes"
BUILT_IN = "built-in"
NONE = "none"
DEFAULT_STEM = "events"


def register_model_directory() -> None:
    folder_paths.add_model_folder_path(MODELS, str(Path(folder_paths.models_dir) / MODELS))


def _list_recording_roots() -> list[Path]:
    extra = folder_paths.get_folder_paths(RECORDINGS) if RECORDINGS in folder_paths.folder_names_and_paths else []
    return [Path(root) for root in (folder_paths.get_input_directory(), *extra)]


def _resolve_inside_roots(name: str) -> Path:
    # A workflow saved on Windows has backslashes.
    relative = name.replace("\\", "/")
    for root in _list_recording_roots():
        # The first check is on the text alone, since Windows connects to a network path merely to resolve it.
        path = Path(os.path.normpath(root / relative))
        is_inside = path.is_relative_to(os.path.normpath(root)) and folder_paths.is_within_directory(root, path)
        if relative.strip("./ ") and is_inside and os.path.exists(path):  # noqa: PTH110 - never raises
            return path
    raise InputError(f"{name}: no such file inside ComfyUI's input directory")


def check_name(resolve: Callable[[str], object], name: object) -> bool | str:
    """For `validate_inputs`, in place of the host's check against a list that may be stale. A wired name is None."""
    try:
        return name is None or bool(resolve(str(name)))
    except InputError as error:
        return str(error)


def list_recordings() -> list[str]:
    from ..pipelines.formats.recordings import SUFFIXES, is_recording_directory

    return [*_SAMPLES, *list_inputs(SUFFIXES, is_recording_directory)]


def list_image_directories() -> list[str]:
    from ..pipelines.media.images import IMAGE_SUFFIXES

    return sorted({name.rpartition("/")[0] for name in list_inputs(IMAGE_SUFFIXES)} - {""}, key=str.lower)


def list_inputs(suffixes: Iterable[str], is_leaf: Callable[[Path], bool] = lambda directory: False) -> list[str]:
    """List the files below the input directories, and the directories for which `is_leaf` is true."""
    found = (path.relative_to(root) for root in _list_recording_roots() for path in find_files(root, suffixes, is_leaf))
    return sorted({path.as_posix() for path in found}, key=str.lower)


def resolve_video_path(name: str) -> Path:
    return SAMPLE_VIDEO if name == CITY else resolve_input_path(name)


def resolve_input_path(name: str) -> Path:
    return _SAMPLES.get(name) or _resolve_inside_roots(name)


def list_models(suffixes: tuple[str, ...] = (".safetensors",)) -> list[str]:
    return [name for name in folder_paths.get_filename_list(MODELS) if name.lower().endswith(suffixes)]


def find_diffusers_directory(name: str) -> Path | None:
    """A model directly inside a `models/diffusers` directory, by the last component of `name`."""
    roots = [Path(root) for root in folder_paths.get_folder_paths("diffusers") if Path(root).is_dir()]
    basename = name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return next((path for root in roots for path in root.iterdir() if path.name == basename), None)


def create_weights_input(name: str, network: str, advanced: bool | None = None) -> io.Combo.Input:
    tooltip = f"{network}: the built-in one, or a file from `eventframes train` in models/{MODELS}."
    return io.Combo.Input(name, options=[BUILT_IN, *list_models()], advanced=advanced, tooltip=tooltip)


def resolve_weights_path(name: str) -> Path | None:
    """Only what the host lists: model directories are often links to another disk, which it follows."""
    if name == BUILT_IN:
        return None
    known = {each.replace("\\", "/"): each for each in list_models(("",))}
    if (listed := known.get(name.replace("\\", "/"))) is None:
        raise InputError(f"{name}: no such file inside ComfyUI's models/{MODELS} directory")
    return Path(folder_paths.get_full_path_or_raise(MODELS, listed))


def create_checkpoint_input(
    name: str, description: str, keywords: Iterable[str] = (), advanced: bool | None = None
) -> io.Combo.Input:
    """For another project's weights. `keywords` are further choices that name no file."""
    options = [NONE, *keywords, *list_models((".pth", ".pt", ".safetensors"))]
    return io.Combo.Input(
        name, options=options, optional=True, advanced=advanced, tooltip=f"{description} In models/{MODELS}."
    )


def resolve_checkpoint_path(name: str) -> Path | None:
    return None if name == NONE else resolve_weights_path(name)


def check_weights(*names: object) -> bool | str:
    results = (check_name(resolve_weights_path, name) for name in names if name != BUILT_IN)
    return next((result for result in results if result is not True), True)


def compute_weights_fingerprint(name: str) -> str:
    path = resolve_weights_path(name)
    return compute_fingerprint(path) if path else BUILT_IN


class NodeWithWeights(io.ComfyNode):
    """For nodes with a `create_weights_input` named weights."""

    @classmethod
    def validate_inputs(cls, weights: str | None) -> bool | str:
        return check_weights(weights)

    @classmethod
    def fingerprint_inputs(cls, weights: str, **_: object) -> object:
        return compute_weights_fingerprint(weights)


def create_output_path(prefix: str, suffix: str) -> tuple[Path, str]:
    """A new, numbered file in the output directory, and its subdirectory. A `prefix` may name only a subdirectory."""
    prefix = prefix.replace("\\", "/")
    if prefix.rpartition("/")[2].strip() in ("", ".", ".."):
        prefix = f"{prefix.strip().removesuffix('/') or '.'}/{DEFAULT_STEM}"
    output_directory = folder_paths.get_output_directory()
    directory, stem, first_number, subdirectory, _ = folder_paths.get_save_image_path(prefix, output_directory)
    # The host's counter misses files on a case-insensitive file system, so existence is checked too.
    candidates = (Path(directory) / f"{stem}_{number:05}_{suffix}" for number in count(first_number))
    return next(path for path in candidates if not os.path.lexists(path)), subdirectory
