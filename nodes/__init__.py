"""ComfyUI adapters: schemas, tensor layouts and progress. The work is done in `pipelines`."""
