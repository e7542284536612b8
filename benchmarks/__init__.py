"""The benchmark. README.md, beside this file, gives its method."""
