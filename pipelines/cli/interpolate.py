"""`eventframes interpolate`"""

from argparse import ArgumentParser, Namespace

from ..tasks.jobs import Job
from .arguments import add_video_arguments, create_video_job


def add_arguments(parser: ArgumentParser) -> None:
    add_video_arguments(parser, "By default --factor is 4, or 11 with the paper preset.", has_keyframes=True)


def create_job(arguments: Namespace) -> Job:
    return create_video_job("interpolate", arguments)
