"""`eventframes simulate`"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..events.sensor import DEFAULT_PRESET, PRESETS, Sensor
from ..tasks.jobs import BracketSimulationJob, Job, SimulationJob
from ..tasks.options import BracketSimulationOptions, OutputOptions, SimulationOptions
from .arguments import add_flags, add_output_arguments, read_options, read_values


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="VIDEO", help="A video file, or a directory of images.")
    add_output_arguments(parser, "OUT.h5")
    add_flags(parser, SimulationOptions)
    parser.add_argument("--no-frames", action="store_true", help="Do not store the video's frames.")
    description = "VIDEO is then a directory of HDR images, and OUT a directory. Each scene has a random sensor."
    add_flags(parser.add_argument_group("HDR scenes", description), BracketSimulationOptions, "count", "size", "evs")
    group = parser.add_argument_group("sensor", "Settings without a value follow the preset.")
    group.add_argument("--preset", choices=PRESETS, default=DEFAULT_PRESET, help="(default: %(default)s)")
    add_flags(group, Sensor)


def create_job(arguments: Namespace) -> Job:
    paths = {"input_path": arguments.file, "output_path": arguments.output}
    sensor = replace(PRESETS[arguments.preset], **read_values(Sensor, arguments))
    options = read_options(SimulationOptions, arguments, sensor=sensor)
    brackets = read_options(BracketSimulationOptions, arguments, **({} if arguments.brackets else {"seed": 0}))
    if arguments.brackets:
        if options != SimulationOptions(seed=options.seed) or arguments.no_frames:
            raise InputError("--fps, --no-frames and the sensor's settings apply to a video, not to --brackets")
        return BracketSimulationJob(options=brackets, **paths)
    if brackets != BracketSimulationOptions():
        raise InputError("--bracket-size and --evs need --brackets")
    output_options = read_options(OutputOptions, arguments)
    return SimulationJob(options=options, stores_frames=not arguments.no_frames, output_options=output_options, **paths)
