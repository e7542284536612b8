"""The operations, a file for each. All have one shape: look at the record, run, record."""
