"""The stored format: records, lines, values and digests. Nothing here does I/O or reads a clock."""
