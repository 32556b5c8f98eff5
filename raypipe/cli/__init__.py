"""The `raypipe` command."""
