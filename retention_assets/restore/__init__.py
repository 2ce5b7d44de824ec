"""Loads archived records back into PostgreSQL."""
