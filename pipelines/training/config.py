"""The configuration, batching and preview functions common to all recipes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..core.pixel_formats import convert_to_uint8
from ..errors import InputError
from ..nn.weights import load_weights


@dataclass(frozen=True)
class TrainingConfig[Data]:
    training_data: Data
    validation_data: Data
    initial_weights: Path | None
    sizes: Sequence[int]
    """Image sizes, cycled step by step."""
    frames: int
    batch_size: int
    """For the first size; other sizes get batches of about the same pixel count."""
    base: Path | None = None
    """The diffusers directory of the pretrained base model."""

    def __post_init__(self) -> None:
        if min(self.sizes) < 16 or self.frames < 2 or self.batch_size < 1:
            raise InputError("training needs --size of at least 16, --frames of at least 2 and --batch of at least 1")

    def get_batch_size(self, size: int) -> int:
        return max(round(self.batch_size * (self.sizes[0] / size) ** 2), 1)

    def generate_batches[Item](
        self, generate: Callable[[Data, int, np.random.Generator], Sequence[Item]], reuse_count: float, capacity: int,
        rng: np.random.Generator, warmup_count: int | None = None,
    ) -> Iterator[list[Item]]:  # fmt: skip
        """Yield training batches of each size in turn, from one replay buffer per size."""
        data, arguments = self.training_data, (reuse_count, capacity, rng, warmup_count)
        buffers = [
            sample_replay_buffer(partial(generate, data, size, rng), self.get_batch_size(size), *arguments)
            for size in self.sizes
        ]
        return map(next, cycle(buffers))

    def create_network[Network: nn.Module](self, kind: str, build: Callable[..., Network]) -> Network:
        return load_weights(self.initial_weights, kind, build) if self.initial_weights else build()


def sample_replay_buffer[Item](
    generate: Callable[[], Sequence[Item]],
    batch_size: int,
    reuse_count: float,
    capacity: int,
    rng: np.random.Generator,
    warmup_count: int | None = None,
) -> Iterator[list[Item]]:
    """Yield batches forever from the latest `capacity` items, for data that is slower to generate than to train on.

    Each item is sampled `reuse_count` times on average. Until the buffer exceeds `warmup_count` items (default: a
    quarter of `capacity`), a full batch of new items is generated per step.
    """
    buffer: list[Item] = []
    pending_count = 0.0
    while True:
        pending_count += batch_size / (reuse_count if len(buffer) > (warmup_count or capacity // 4) else 1)
        while pending_count > 0:
            new_items = generate()
            buffer, pending_count = [*buffer, *new_items][-capacity:], pending_count - len(new_items)
        yield [buffer[index] for index in rng.choice(len(buffer), batch_size, replace=len(buffer) < batch_size)]


def collate_examples(examples: Iterable[Sequence[Tensor]], device: torch.device) -> list[Tensor]:
    """Stack each field of `examples` along a new batch dimension, on `device`."""
    return [torch.stack(field).to(device) for field in zip(*examples, strict=True)]


def save_contact_sheet(rows: Tensor, path: Path) -> None:
    """Save images (row, column, 1 or 3, h, w) as one grid image."""
    contact_sheet = rows.float().cpu().expand(-1, -1, 3, -1, -1).permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    Image.fromarray(convert_to_uint8(contact_sheet.numpy())).save(path)
