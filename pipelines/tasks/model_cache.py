"""The latest model of each loader, so that consecutive tasks and batch jobs do not load it again."""

from collections.abc import Callable
from typing import Any

from ..formats.fingerprint import compute_fingerprint
from .specs import iterate_paths

_models: dict[Callable[..., Any], tuple[object, Any]] = {}


def get_cached_model[Options, Model](load: Callable[[Options], Model], options: Options) -> Model:
    """Return `load(options)`, which runs again only if `options` or a file that it names has changed."""
    key = options, [compute_fingerprint(path) for path in iterate_paths(options) if path.exists()]
    if load not in _models or _models[load][0] != key:
        _models.pop(load, None)  # Frees the previous model before the next one is allocated.
        _models[load] = key, load(options)
    model: Model = _models[load][1]
    return model


def clear_model_cache() -> None:
    """Release the cached models and their device memory."""
    _models.clear()
