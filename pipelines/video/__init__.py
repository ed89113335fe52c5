"""Video models and the pipeline that turns voxels into frames."""
