"""A spec describes a network. This package defines, validates, reads and writes specs."""
