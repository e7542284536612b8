"""What records add up to, and which may be written next. Everything here is pure: no I/O and no clock."""
