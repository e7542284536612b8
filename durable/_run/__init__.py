"""Attempts at a run, and workflows."""
