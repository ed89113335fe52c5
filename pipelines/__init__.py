"""Everything that the nodes and the command line share. Nothing here imports ComfyUI."""
