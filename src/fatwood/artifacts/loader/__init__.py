"""Loads the build of a package's libraries that suits the GPU at hand.

fatwood copies this folder into the base wheel of a split package, beside a `base.json`. So it uses
the standard library alone, imports itself relatively, and has no syntax newer than Python 3.8.
"""
