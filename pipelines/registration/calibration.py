"""Parsers for OpenCV (YAML, XML, JSON), Kalibr and DSEC calibration files."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..core.text import normalize_unicode
from ..errors import InputError
from .cameras import Array, Camera, Rig

SUFFIXES = (".yaml", ".yml", ".xml", ".json")
MAX_BYTES = 1 << 20
_MATRIX_NAMES = "m", "k", "cameramatrix", "mtx", "intrinsics"
_DISTORTION_NAMES = "d", "distcoeffs", "distortioncoeffs", "distortioncoefficients", "dist", "distortion"
_FISHEYE_MODELS = "equidistant", "equi", "fisheye"
_RADIAL_MODELS = "", "none", "radtan", "radialtangential", "plumbbob", "rationalpolynomial"
_COEFFICIENT_COUNTS = dict.fromkeys(_RADIAL_MODELS, (4, 5, 8)) | dict.fromkeys(_FISHEYE_MODELS, (4,))
_SUPPORTED_MODELS = "supported are radtan, radial-tangential, plumb_bob, rational_polynomial, equidistant and none"


def read_calibration(path: Path, sensor_size: tuple[int, int], event_camera: str = "") -> Rig | Array:
    """Return a two-camera rig, or a homography from frame pixels to event pixels.

    `event_camera` names the event camera if `sensor_size` does not identify it.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is over {MAX_BYTES >> 20} MB, too large for a calibration")
        entries = _parse_entries(path.read_text(encoding="utf-8-sig"))
        if "cam0" in entries:
            return _create_rig(_parse_kalibr(entries), sensor_size, event_camera)
        if isinstance(entries.get("intrinsics"), dict) and "extrinsics" in entries:
            return _create_rig(_parse_dsec(entries), sensor_size, event_camera)
        if "r" not in entries and (matrix := _find_entry(entries, "h", "homography")) is not None:
            matrix = _parse_numbers(matrix, 9).reshape(3, 3)
            return matrix if matrix[2, 2] >= 0 else -matrix
        return _create_rig(_parse_opencv(entries), sensor_size, event_camera)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except KeyError as error:
        raise InputError(f"{path}: the calibration lacks {error}") from error
    except (ValueError, TypeError, AttributeError, RecursionError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: is not an OpenCV or Kalibr calibration ({str(error).splitlines()[0]})") from error


def _parse_entries(text: str) -> dict[str, Any]:
    """Return the top-level entries, keyed by normalized name."""
    import yaml

    # OpenCV's first line, Markdown fences and // comments are not YAML. JSON is, and so may have trailing commas.
    text = re.sub(r"(?m)^ *(%YAML|```|//).*", "", normalize_unicode(text))
    text = text.expandtabs(min(map(len, re.findall(r"(?m)^ +(?=\S)", text)), default=2))
    if text.lstrip().startswith("<"):
        entries = {
            node.tag: (node.findtext("data") or node.text or "").split()
            for node in ElementTree.fromstring(text.strip())
        }
    else:
        try:
            # The base loader builds only strings, lists and dicts, whatever the tags.
            entries = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            raise ValueError(f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error) from error
    return _normalize_keys(entries)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.lower())


def _normalize_keys(entries: Any) -> dict[str, Any]:
    if not isinstance(entries, dict):
        raise ValueError("it has no named entries")
    return {_normalize_name(name): value for name, value in entries.items()}


def _require_entry(entries: dict[str, Any], key: str, owner: str) -> Any:
    if (value := entries.get(_normalize_name(key))) is None:
        raise InputError(f"{owner} lacks {key}")
    return value


def _find_entry(entries: dict[str, Any], *names: str) -> Any:
    return next((entries[name] for name in names if name in entries), None)


def _parse_numbers(value: Any, *counts: int) -> Array:
    rows = value["data"] if isinstance(value, dict) else value
    # Limit depth and length, since YAML aliases can expand to lists of unbounded size.
    cells = [cell for row in rows[:17] for cell in (row[:17] if isinstance(row, list) else [row])]
    try:
        numbers = np.array([float(cell) for cell in cells])
    except ValueError as error:
        raise InputError(f"an entry contains a value that is not a number ({str(error)[:80]})") from error
    if not np.isfinite(numbers).all():
        raise InputError("an entry contains a value that is not finite")
    if len(numbers) not in counts:
        raise InputError(f"an entry has {len(numbers)} values where {' or '.join(map(str, counts))} are expected")
    return numbers


def _parse_opencv(entries: dict[str, Any]) -> dict[str, tuple[Camera, Array]]:
    """Return each camera with the transform from the first camera's coordinates to its own."""
    pose, cameras = np.eye(4), {}
    for number, position in (("1", "left"), ("2", "right")):
        patterns = "{}" + number, "{}" + position, "{}" + position[0], position + "{}"
        matrix, distortion = (
            _find_entry(entries, *(pattern.format(name) for name in names for pattern in patterns))
            for names in (_MATRIX_NAMES, _DISTORTION_NAMES)
        )
        if matrix is None or distortion is None or "r" not in entries:
            raise InputError(
                "needs a homography H, or M1, D1, M2, D2, R and T from a stereo calibration, or Kalibr's cam0"
            )
        coefficients = _parse_numbers(distortion, 4, 5, 8, 12, 14)
        if coefficients[8:].any():
            raise InputError("uses OpenCV's thin prism or tilt terms, which are not supported")
        fisheye = bool(re.search("|".join(_FISHEYE_MODELS), _get_distortion_model(entries)))
        cameras[number] = Camera(_parse_numbers(matrix, 9).reshape(3, 3), coefficients[:8], fisheye), pose.copy()
        pose[:3, :3], pose[:3, 3] = _parse_numbers(entries["r"], 9).reshape(3, 3), _parse_numbers(entries["t"], 3)
    return cameras


def _get_distortion_model(entries: dict[str, Any]) -> str:
    name = entries.get("distortionmodel", "")
    name = name[0] if isinstance(name, list) and name else name
    return _normalize_name(name) if isinstance(name, str) else ""


def _parse_kalibr(entries: dict[str, Any]) -> dict[str, tuple[Camera, Array]]:
    pose, cameras = np.eye(4), dict[str, tuple[Camera, Array]]()
    while (name := f"cam{len(cameras)}") in entries:
        entry = _normalize_keys(entries[name])
        if cameras:
            pose = _parse_numbers(_require_entry(entry, "T_cn_cnm1", name), 16).reshape(4, 4) @ pose
        cameras[name] = _parse_camera(entry, name), pose
    return cameras


def _parse_dsec(entries: dict[str, Any]) -> dict[str, tuple[Camera, Array]]:
    """DSEC's `cam_to_cam.yaml`: `T_XY` maps camY to camX, and `R_rectN` rotates camN to the undistorted camRectN."""
    intrinsics, extrinsics = (_normalize_keys(entries[key]) for key in ("intrinsics", "extrinsics"))
    pose, cameras, index = np.eye(4), dict[str, tuple[Camera, Array]](), 0
    while (name := f"cam{index}") in intrinsics:
        if index:
            pose = (
                _parse_numbers(_require_entry(extrinsics, f"T_{index}{index - 1}", "extrinsics"), 16).reshape(4, 4)
                @ pose
            )
        cameras[name] = _parse_camera(_normalize_keys(intrinsics[name]), name), pose
        if (entry := intrinsics.get(f"camrect{index}")) is not None:
            name, rotation = f"camRect{index}", np.eye(4)
            rotation[:3, :3] = _parse_numbers(_require_entry(extrinsics, f"R_rect{index}", "extrinsics"), 9).reshape(
                3, 3
            )
            cameras[name] = _parse_camera(_normalize_keys(entry), name), rotation @ pose
        index += 1
    return cameras


def _parse_camera(entry: dict[str, Any], name: str) -> Camera:
    """Parse one Kalibr or DSEC camera. The distortion names of EuRoC and ROS are also accepted."""
    if (kind := _normalize_name(entry.get("cameramodel", "pinhole"))) != "pinhole":
        raise InputError(f"{name} must be a pinhole camera, but its camera_model is {kind[:40]!r}")
    model = _get_distortion_model(entry)
    if model not in _COEFFICIENT_COUNTS:
        raise InputError(f"{name} has the distortion model {model[:40]}; {_SUPPORTED_MODELS}")
    coefficients = _find_entry(entry, *_DISTORTION_NAMES)
    if coefficients is None and model not in ("", "none"):
        raise InputError(f"{name} has the distortion model {model}, but no distortion_coeffs")
    distortion = _parse_numbers(coefficients or [], 0, *_COEFFICIENT_COUNTS[model])
    if model == "none" and distortion.any():
        raise InputError(f"{name} has the distortion model none, but coefficients that are not zero")
    intrinsics = entry["cameramatrix"] if "cameramatrix" in entry else _require_entry(entry, "intrinsics", name)
    fx, fy, cx, cy = _parse_numbers(intrinsics, 4)
    width, height = map(int, _parse_numbers(_require_entry(entry, "resolution", name), 2))
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    return Camera(matrix, distortion, model in _FISHEYE_MODELS, (width, height))


def _create_rig(cameras: dict[str, tuple[Camera, Array]], sensor_size: tuple[int, int], camera_names: str) -> Rig:
    """Select two cameras. `camera_names` is the event camera, then the frame camera if there are more than two."""

    def matches_sensor(camera: Camera) -> bool:
        # Without a resolution, compare the principal point with the sensor's center.
        is_centered = bool(np.allclose(2 * camera.matrix[:2, 2], sensor_size, rtol=0.15))
        return camera.size == sensor_size if camera.size else is_centered

    if len(cameras) < 2:
        raise InputError("describes one camera, and registering needs two")
    canonical_names = {_normalize_name(name): name for name in cameras}
    names = [canonical_names.get(_normalize_name(word), word) for word in camera_names.replace(",", " ").split()]
    names = names or [name for name, (camera, _) in cameras.items() if matches_sensor(camera)]
    if len(names) == 1 and len(cameras) == 2:
        names += [name for name in cameras if name != names[0]]
    elif not camera_names.strip():
        names = []
    if len(names) != 2 or len(set(names) & set(cameras)) != 2:
        suffix = ", then the frame camera" if len(cameras) > 2 else ""
        raise InputError(f"specify which of its cameras ({', '.join(cameras)}) is the event camera{suffix}")
    (event_camera, event_pose), (frame_camera, frame_pose) = (cameras[name] for name in names)
    if event_camera.size not in (None, sensor_size):
        width, height = event_camera.size
        raise InputError(f"{names[0]} is {width}×{height}, but the events are {sensor_size[0]}×{sensor_size[1]}")
    if min(abs(np.linalg.det(camera.matrix)) for camera in (event_camera, frame_camera)) < 1e-9:
        raise InputError("has a focal length of zero")
    return Rig(frame_camera, event_camera, event_pose @ np.linalg.inv(frame_pose))
