"""`eventframes register`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..tasks.jobs import Job, RegistrationJob
from ..tasks.options import FrameTiming, RegistrationOptions
from .arguments import (
    add_flags,
    add_frame_arguments,
    add_input_arguments,
    add_output_arguments,
    read_job_fields,
    read_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    add_output_arguments(parser, "OUT.h5")
    add_flags(parser, RegistrationOptions)
    parser.add_argument("--overlay", type=Path, metavar="IMAGE.png", help="Save the events over the frames.")
    add_frame_arguments(parser)


def create_job(arguments: Namespace) -> Job:
    options = read_options(RegistrationOptions, arguments, timing=read_options(FrameTiming, arguments))
    return RegistrationJob(options=options, image_path=arguments.overlay, **read_job_fields(arguments))
