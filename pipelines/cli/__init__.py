"""The `eventframes` command."""
