"""`eventframes predict`"""

from argparse import ArgumentParser, Namespace

from ..tasks.jobs import Job
from .arguments import add_video_arguments, create_video_job


def add_arguments(parser: ArgumentParser) -> None:
    add_video_arguments(parser, "By default as for reconstruct, from the first keyframe on.", has_keyframes=True)


def create_job(arguments: Namespace) -> Job:
    return create_video_job("predict", arguments)
