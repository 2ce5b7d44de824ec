"""The stored format as code: keys, lines, manifest and history. Nothing here does I/O."""
