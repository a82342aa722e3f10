"""Frozen descriptions of validated calls: all that an implementation knows besides the data."""
