"""A table's answer to a record that must not be written."""


class Refused(AssertionError):
    """Callers look at the state before they write, so this is a fault in the kit. Nothing was written."""
