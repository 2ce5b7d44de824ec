"""Stores that keep bytes: S3 and directories."""
