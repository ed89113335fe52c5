"""Inputs and measurements that `generate.py` applies to release 0.1.0, and the tests apply to the current code."""

import json
import shlex
import shutil
from argparse import PARSER, ArgumentParser
from contextlib import suppress
from pathlib import Path
from unittest import mock

import av
import h5py
import numpy as np
import OpenEXR
from PIL import Image

DATA = Path(__file__).parent / "data"
WIDTH, HEIGHT = 32, 24
FRAME_INTERVAL_US = 1e6 / 30
EXPOSURE_US = 2000
INPUT_PLACEHOLDER = "INPUT_DIRECTORY"


def get_weights_options(**names):
    return [word for flag, name in names.items() for word in (f"--{flag.replace('_', '-')}", f"{name}.safetensors")]


_VIDEO = ["run.h5", *get_weights_options(model="video")]
_HDR_WEIGHTS = get_weights_options(model="fusion", deblur_model="deblur", align_model="align", flow_model="flow")
WEIGHTS_COMMANDS = {
    "reconstruct": ["reconstruct", *_VIDEO, "--fps", "10"],
    "guided": ["reconstruct", *_VIDEO, "--fps", "10", "--guidance", "1", "--residual-model", "residual.safetensors"],
    "interpolate": ["interpolate", *_VIDEO, "--times", "times.txt"],
    "flow": ["interpolate", *_VIDEO, "--times", "times.txt", *get_weights_options(flow_model="flow")],
    "predict": ["predict", *_VIDEO, "--times", "times.txt"],
    "hdr": ["hdr", "bracket.h5", *_HDR_WEIGHTS],
}
TRAIN_COMMAND = shlex.split(
    "train stills -o run --network deblur --init deblur.safetensors --size 32 --batch 1 --decay 0"
)
BATCH_COMMANDS = {
    "reconstruct": shlex.split("batch reconstruct day1/run.h5 day2/run.h5 --fps 10 --cpus 1"),
    "interpolate": shlex.split("batch interpolate day1/run.h5 day2/run.h5 --format folder --cpus 1"),
}


def load_json(name):
    return json.loads((DATA / f"{name}.json").read_text(encoding="utf-8"))


def write_images(frames, directory):
    directory.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(directory / f"{index:06d}.png")


def create_inputs(directory, example):
    """Create every file that the documentation names. `run.raw` is the recording that `example` needs."""
    for path in DATA.iterdir():
        if path.suffix in (".h5", ".mp4", ".safetensors"):
            shutil.copy(path, directory)
    for name in ("run.raw", "run.aedat4", "a.h5", "b.h5", "day1/run.h5", "day2/run.h5"):
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(DATA / ("bracket.h5" if "hdr run.raw" in example else "run.h5"), directory / name)
    if "--start 2" in example or "start_s=2" in example:
        with h5py.File(directory / "run.raw", "r+") as file:
            for name in ("events/t", "frame_t", "triggers/t"):
                file[name][:] = 8 * file[name][:]
    with h5py.File(DATA / "run.h5") as file:
        write_images(file["frames"][:], directory / "pictures")
        write_images(file["frames"][:9] // 2, directory / "theirs")
        table = np.column_stack([file["events/t"][:] / 1000, *(file[f"events/{name}"][:] for name in "xyp")])
    np.savetxt(directory / "run.csv", table, "%.3f,%d,%d,%d", header="t,x,y,p", comments="")
    with h5py.File(DATA / "bracket.h5") as file:
        write_images(file["frames"][:], directory / "shots")
    (directory / "stills").mkdir()
    radiance = np.float32(2) ** (np.asarray(Image.open(directory / "shots/000001.png").resize((192, 160))) / 25)
    for name, image in {"scene": radiance, "mirrored": radiance[:, ::-1]}.items():
        OpenEXR.File({}, {"RGB": np.ascontiguousarray(image, np.float32)}).write(str(directory / f"stills/{name}.exr"))
    (directory / "times.txt").write_text("50000\n120000\n210000\n350000\n")


def read_images(path):
    """The images (n, h, w, 3) of a video, an image file or a directory of PNG files."""
    if path.suffix == ".mp4":
        with av.open(str(path)) as container:
            return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    if path.suffix == ".exr":
        return OpenEXR.File(str(path)).channels()["RGB"].pixels[None]
    paths = sorted(path.glob("*.png")) if path.is_dir() else [path]
    return np.stack([np.asarray(Image.open(each).convert("RGB")) for each in paths])


def describe_outputs(arguments):
    """For each output that a command names: the shape of its images, or a report's file names."""
    paths = [Path(arguments[index + 1]) for index, word in enumerate(arguments) if word in ("-o", "--preview")]
    if arguments[0] == "evaluate":
        return [sorted(path.name for path in paths[0].iterdir())]
    return [list(read_images(path).shape) for path in paths]


def get_parser(main):
    with mock.patch.object(ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse_args:
        with suppress(SystemExit):
            main([])
        return parse_args.call_args.args[0]


def describe_parser(parser, command=()):
    """The argument count, choices and requiredness of each flag, keyed like "batch hdr --seed"."""
    flags = {}
    for action in parser._actions:
        if action.nargs == PARSER:
            for name, subparser in action.choices.items():
                flags |= describe_parser(subparser, (*command, name))
        for flag in action.option_strings:
            flags[" ".join((*command, flag))] = [action.nargs, list(action.choices or ()), action.required]
    return flags


def describe_node(info):
    """A node's widgets in editor order, its sockets and its outputs, from its entry in `/object_info`."""
    description = {"widgets": [], "sockets": {}, "required": info["input_order"].get("required", [])}
    for group in ("required", "optional"):
        for name in info["input_order"].get(group, []):
            kind, settings = info["input"][group][name]
            if kind in ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO") and not settings.get("forceInput"):
                description["widgets"].append([name, kind, settings.get("options", [])])
                if settings.get("control_after_generate"):
                    description["widgets"].append(["control_after_generate", "COMBO", []])
            else:
                description["sockets"][name] = kind
    return description | {"outputs": info["output"]}
