"""Homography estimation between two cameras from the brightness changes that both recorded.

Inputs are (n, h, w) stacks of log frame differences and of signed event sums. Internal coordinates are centered and
scaled so that an image's longer axis spans −1 to 1.
"""

from itertools import product
from math import cos, radians, sin

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

_SEARCH_SIZE = 64
_MAX_LEVEL_SIZE = 1024
_ZOOMS = [1.15**power for power in range(-5, 6)]
_ANGLES = [quarter + tilt for quarter in (0, 90, 180, 270) for tilt in (-16, -8, 0, 8, 16)]
_MIN_OVERLAP = 0.2


def find_homography(frames: Tensor, events: Tensor) -> tuple[NDArray[np.float64], float]:
    """Return the matrix from frame pixels to event pixels, which may include a reflection, and its correlation."""
    size, max_size = _SEARCH_SIZE, min(max(frames.shape[1:]), max(events.shape[1:]), _MAX_LEVEL_SIZE)
    candidates = _search_similarities(_build_level(frames, size), _build_level(events, size))
    while True:
        frame_level, event_level = _build_level(frames, size), _build_level(events, size)
        # The coarsest level fits an affine transform, since perspective terms would fit noise.
        parameter_count = 6 if size == _SEARCH_SIZE else 8
        fits = [_refine_homography(frame_level, event_level, matrix, parameter_count) for matrix in candidates]
        fits.sort(key=lambda fit: -fit[1])
        if size >= max_size and size > _SEARCH_SIZE:
            break
        candidates = [matrix for matrix, _ in fits[: 3 if size == _SEARCH_SIZE else 1]]
        size = max(min(2 * size, max_size), size + 1)
    matrix, correlation = fits[0]
    event_matrix, frame_matrix = _build_normalization_matrix(events), _build_normalization_matrix(frames)
    pixel_matrix = np.linalg.inv(event_matrix) @ matrix.numpy() @ frame_matrix
    return pixel_matrix / pixel_matrix[2, 2], correlation


def _build_normalization_matrix(images: Tensor) -> NDArray[np.float64]:
    height, width = images.shape[1:]
    size = max(height, width)
    return np.array([[2 / size, 0, (1 - width) / size], [0, 2 / size, (1 - height) / size], [0, 0, 1]])


def _create_point_grid(size: int) -> Tensor:
    axis = (torch.arange(size) + 0.5) * 2 / size - 1
    return torch.stack([*torch.meshgrid(axis, axis, indexing="xy"), torch.ones(size, size)], dim=-1)


def _sample_images(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images[None], grid[None], align_corners=False)[0]


def _build_level(images: Tensor, size: int) -> Tensor:
    """Return contrast-normalized band-pass images centered in a `size`×`size` square, followed by a validity mask."""
    height, width = images.shape[1:]
    fractions = torch.tensor([width, height]) / max(height, width)
    resized_shape = [max(round(size * fraction), 2) for fraction in fractions.flip(0).tolist()]
    resized = F.interpolate(images[None], resized_shape, mode="bilinear", antialias=True)[0]
    fine, coarse = (F.avg_pool2d(resized, k, 1, k // 2, count_include_pad=False) for k in (3, 11))
    edges = fine - coarse
    edges = torch.tanh(edges / (2 * edges.square().mean((1, 2), keepdim=True).sqrt() + 1e-9))
    return _sample_images(torch.cat([edges, torch.ones_like(edges[:1])]), _create_point_grid(size)[..., :2] / fractions)


def _search_similarities(frames: Tensor, events: Tensor, candidate_count: int = 10) -> list[Tensor]:
    """Return the best similarity transforms, by FFT cross-correlation for each reflection, angle and zoom."""
    size = frames.shape[-1]

    def compute_spectra(level: Tensor) -> Tensor:
        energy = level[:-1].square().sum(0, keepdim=True)
        result: Tensor = torch.fft.rfft2(torch.cat([level, energy]), s=(2 * size, 2 * size))
        return result

    frame_spectra, points, candidates = compute_spectra(frames).conj(), _create_point_grid(size), []
    for mirror, angle, zoom in product((1, -1), _ANGLES, _ZOOMS):
        c, s = zoom * cos(radians(angle)), zoom * sin(radians(angle))
        matrix = torch.tensor([[mirror * c, -s, 0], [mirror * s, c, 0], [0, 0, 1]])
        event_spectra = compute_spectra(_sample_images(events, (points @ matrix.T)[..., :2]))
        terms = [(frame_spectra[:-2] * event_spectra[:-2]).sum(0)]
        terms += [frame_spectra[i] * event_spectra[j] for i, j in ((-2, -2), (-1, -2), (-2, -1))]
        cross, overlap, frame_energy, event_energy = torch.fft.irfft2(torch.stack(terms))
        # Small overlaps correlate by chance, so weight the score by the overlap.
        fraction = (overlap / frames[-1].sum()).clamp(min=0)
        scores = cross / (frame_energy * event_energy).clamp(min=1).sqrt() * fraction**0.3 * (fraction > _MIN_OVERLAP)
        shift = [(index + size) % (2 * size) - size for index in divmod(int(scores.argmax()), 2 * size)]
        matrix[:2, 2] = matrix[:2, :2] @ torch.tensor([shift[1], shift[0]]).float() * 2 / size
        candidates.append((float(scores.max()), matrix))
    return [matrix for _, matrix in sorted(candidates, key=lambda candidate: -candidate[0])[:candidate_count]]


def _refine_homography(frames: Tensor, events: Tensor, matrix: Tensor, parameter_count: int) -> tuple[Tensor, float]:
    """Maximize correlation by Gauss-Newton steps on the first `parameter_count` entries of `matrix` and a gain."""
    size = frames.shape[-1]
    points, correlation = _create_point_grid(size), 0.0
    slopes_y, slopes_x = torch.gradient(events[:-1], spacing=2 / size, dim=(1, 2))
    layers = torch.cat([events[:-1], slopes_x, slopes_y, events[-1:]])
    for _ in range(30):
        projected = points @ matrix.T
        grid = projected[..., :2] / projected[..., 2:]
        warped = _sample_images(layers, grid)
        overlap = (warped[-1] > 0.99) & (frames[-1] > 0.99)
        if overlap.sum() < _MIN_OVERLAP * frames[-1].sum():
            return matrix, 0.0
        frame_values, (event_values, gradient_x, gradient_y) = frames[:-1, overlap], warped[:-1, overlap].chunk(3)
        cross = (frame_values * event_values).sum()
        correlation = float(cross / (frame_values.norm() * event_values.norm() + 1e-9))
        if not correlation > 0:
            return matrix, 0.0
        scaled_points, (x, y) = points[overlap] / projected[overlap][:, 2:], grid[overlap].T
        slopes = torch.stack([gradient_x, gradient_y, -gradient_x * x - gradient_y * y], dim=-1)
        matrix_jacobian = (slopes[..., None] * scaled_points[:, None]).flatten(-2)[..., :parameter_count]
        # The last column optimizes the gain, which prevents a degenerate fit that minimizes the event energy.
        jacobian = torch.cat([matrix_jacobian, -frame_values[..., None]], -1).flatten(0, 1)
        residual = (frame_values * cross / frame_values.square().sum() - event_values).flatten()
        normal, gradient = (jacobian.T @ jacobian).double(), (jacobian.T @ residual).double()
        step = torch.linalg.solve(normal + 1e-9 * normal.trace() * torch.eye(parameter_count + 1), gradient)
        matrix = matrix + F.pad(step[:-1].float(), (0, 9 - parameter_count)).view(3, 3)
        if step[:-1].abs().max() * size < 0.01:
            break
    return matrix, correlation
