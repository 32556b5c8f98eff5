"""File formats. Nothing here knows about pipelines."""
