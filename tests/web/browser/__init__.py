"""What a person does, in real Chromium. The tests of this package share one browser."""
