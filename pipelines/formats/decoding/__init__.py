"""Infrastructure of the event readers: validation, unit resolution, indexing and sorting."""
