"""Simulates the changes that views/advice proposes, and finds the user's own names for them."""
