"""Batches of samples: in host or GPU memory, as Arrow, and as the consumer sees them."""
