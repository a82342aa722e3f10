"""Arithmetic written once against a namespace ``xp``: arrays of any library, or SIMD registers."""
