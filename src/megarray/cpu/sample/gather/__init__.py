"""Interpolating one image at given positions, in three stages: locate, fetch and blend."""
