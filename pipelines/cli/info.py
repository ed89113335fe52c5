"""`eventframes info`"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from ..errors import collect_warnings
from ..events.summary import summarize_recording
from ..tasks.recording import load_recording
from .arguments import add_input_arguments, read_input_options


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")


def run_command(arguments: Namespace) -> None:
    with collect_warnings():  # The summary lists them.
        summary = summarize_recording(load_recording(arguments.file, read_input_options(arguments)))
    print(json.dumps(asdict(summary)) if arguments.json else summary)
