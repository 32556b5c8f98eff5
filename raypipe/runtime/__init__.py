"""Running stages. Threads and actors use the same code."""
