"""Graphs in API form."""

import json
from pathlib import Path


def load_template(name):
    return json.loads((Path(__file__).parents[1] / f"workflows/api/{name}.json").read_text(encoding="utf-8"))


def create_node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}
