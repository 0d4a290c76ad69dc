"""A file for each format of data, other than text tables. `opening` chooses among them."""
