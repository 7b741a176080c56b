"""Turns verified wheels and libtorch folders into RPMs, debs and tar archives."""
