"""Booking a trip, with a child run, a wait, an approval and a compensated failure."""
