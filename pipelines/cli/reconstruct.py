"""`eventframes reconstruct`"""

from argparse import ArgumentParser, Namespace

from ..tasks.jobs import Job
from .arguments import add_video_arguments, create_video_job


def add_arguments(parser: ArgumentParser) -> None:
    add_video_arguments(parser, "By default they follow the recording's length and activity.", has_keyframes=False)


def create_job(arguments: Namespace) -> Job:
    return create_video_job("reconstruct", arguments)
