"""The gate and the delete."""
