"""What a decorator says: options, templates, parameters and the retry policy. Nothing here knows of a run."""
