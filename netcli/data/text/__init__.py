"""Delimited text: sniff the dialect and the header, split the rows, and convert the cells."""
