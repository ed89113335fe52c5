"""Make the bundled bracket from `night.exr` and `sunrise.exr` (CC0, in Debian's blender-data).

python scripts/make_bracket.py DIRECTORY_WITH_ONLY_THOSE [SEED]
"""

import sys
from pathlib import Path

import numpy as np

from eventframes.pipelines.core.assets import SAMPLE_BRACKET
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.training.data.hdr_scenes import load_hdr_textures, simulate_bracket


def main(directory: Path, seed: int = 9) -> None:
    bracket = simulate_bracket(
        load_hdr_textures(directory, [1024])[0], 208, 320, np.random.default_rng(seed), [-6, -3, 0, 3, 6]
    )
    write_recording(bracket.recording, SAMPLE_BRACKET)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
