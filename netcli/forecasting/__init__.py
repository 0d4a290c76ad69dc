"""Making examples from the rows of a time series: windows of its past, and what followed them."""
