"""Streams of records on a store, and what the records of each kind of stream add up to."""
