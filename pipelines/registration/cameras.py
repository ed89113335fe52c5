"""Camera models and the pixel mapping between two cameras."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Camera:
    matrix: Array
    distortion: Array
    """OpenCV's k1, k2, p1, p2, k3 to k6, or a fisheye's k1 to k4."""
    fisheye: bool = False
    size: tuple[int, int] | None = None

    def distort(self, points: Array) -> Array:
        """Apply lens distortion to normalized image coordinates (..., 2)."""
        x, y = points[..., 0], points[..., 1]
        k, squared = np.pad(self.distortion, (0, 8 - len(self.distortion))), x * x + y * y
        if self.fisheye:
            radius = np.sqrt(squared) + 1e-12
            angle = np.arctan(radius)
            gain = angle * np.polyval([k[3], k[2], k[1], k[0], 1], angle**2) / radius
            return np.asarray(points * gain[..., None])
        gain = np.polyval([k[4], k[1], k[0], 1], squared) / np.polyval([k[7], k[6], k[5], 1], squared)
        shift_x = 2 * k[2] * x * y + k[3] * (squared + 2 * x * x)
        shift_y = k[2] * (squared + 2 * y * y) + 2 * k[3] * x * y
        return np.stack([x * gain + shift_x, y * gain + shift_y], axis=-1)

    def undistort(self, points: Array) -> Array:
        """Invert `distort` by Newton's method; NaN where it does not converge."""
        ideal = points.copy()
        for _ in range(20):
            distorted = self.distort(ideal)
            error = points - distorted
            if not (np.abs(error) > 1e-8).any():
                break
            (a, c), (b, d) = (
                np.moveaxis(self.distort(ideal + delta) - distorted, -1, 0) * 1e6 for delta in 1e-6 * np.eye(2)
            )
            step = np.stack([d * error[..., 0] - b * error[..., 1], a * error[..., 1] - c * error[..., 0]], axis=-1)
            ideal += step / (a * d - b * c)[..., None]
        return np.where((np.abs(error) < 1e-6).all(-1, keepdims=True), ideal, np.nan)


@dataclass(frozen=True, eq=False)
class Rig:
    frame_camera: Camera
    event_camera: Camera
    pose: Array
    """4×4, from the frame camera's coordinates to the event camera's."""

    def map_pixels(self, pixels: Array, distance: float = 0.0) -> Array:
        """Map frame `pixels` (..., 2) to event pixels for a plane at `distance` (calibration units; 0 is infinity)."""
        with np.errstate(all="ignore"):
            inverse_matrix = np.linalg.inv(self.frame_camera.matrix).astype(float)
            rays = self.frame_camera.undistort(apply_homography(inverse_matrix, pixels))
            plane_homography = self.pose[:3, :3] + np.outer(self.pose[:3, 3], [0, 0, 1 / distance if distance else 0])
            ideal = apply_homography(plane_homography, rays)
            distorted_rays = self.event_camera.distort(ideal)
            # Outside the field of view the polynomial is not monotonic, and would fold rays back into the image.
            outward = ((self.event_camera.distort(1.001 * ideal) - distorted_rays) * ideal).sum(-1, keepdims=True) >= 0
            valid = outward & ((distorted_rays * ideal).sum(-1, keepdims=True) >= 0)
            return apply_homography(self.event_camera.matrix, np.where(valid, distorted_rays, np.nan))


def apply_homography(matrix: Array, points: Array) -> Array:
    """Transform `points` (..., 2) by `matrix`; NaN for points behind the camera."""
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    return homogeneous[..., :2] / np.where(homogeneous[..., 2:] > 0, homogeneous[..., 2:], np.nan)
