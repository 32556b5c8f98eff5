"""Which samples make each batch, and each sample's random numbers. Pure arithmetic."""
