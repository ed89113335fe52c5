"""`eventframes convert`"""

from argparse import ArgumentParser, Namespace

from ..tasks.jobs import Job
from .arguments import add_input_arguments, add_output_arguments, read_job_fields


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    add_output_arguments(parser, "OUT.h5")


def create_job(arguments: Namespace) -> Job:
    return Job(**read_job_fields(arguments))
