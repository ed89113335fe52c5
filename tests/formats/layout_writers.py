"""Files and directories made of plain arrays."""

import h5py
import numpy as np
from event_samples import create_images
from PIL import Image


def get_columns(events, prefix=""):
    return {prefix + name: values for name, values in zip("xytp", vars(events).values(), strict=True)}


def write_h5(path, datasets, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in datasets.items():
            file[name] = values
    return path


def write_npz(directory, arrays):
    np.savez(directory / "events.npz", **arrays)
    return directory / "events.npz"


def write_images(directory, frames):
    directory.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(directory / f"{index:06}.png", compress_level=0)


def write_timelens(directory, arrays, names=("events", "images"), times="1000\n2000\n3000\n"):
    events, images = (directory / name for name in names)
    write_images(images, create_images(3, 3))
    (images / "timestamp.txt").write_text(times)
    events.mkdir()
    for index, part in enumerate((slice(250), slice(250, 250), slice(250, None))):
        np.savez(events / f"{index:06}.npz", **{name: values[part] for name, values in arrays.items()})
    return directory
