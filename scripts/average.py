"""Average weight files of one network that were fine-tuned from a common checkpoint."""

import argparse
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from eventframes.pipelines.nn.weights import save_tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    files = [load_file(path) for path in options.weights]
    mean = {name: torch.stack([file[name] for file in files]).float().mean(0) for name in files[0]}
    with safe_open(options.weights[0], "pt") as first:
        save_tensors(mean, options.output, first.metadata())


if __name__ == "__main__":
    main()
