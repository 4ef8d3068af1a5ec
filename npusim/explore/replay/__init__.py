"""Predicting the rows of a profile with the operator library."""
