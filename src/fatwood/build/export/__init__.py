"""Writes a distribution's own recipe for a source: an RPM spec, or a Gentoo overlay."""
