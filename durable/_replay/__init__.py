"""What is on record for a call, and whether the code has diverged from it. Nothing here does I/O or waits."""
