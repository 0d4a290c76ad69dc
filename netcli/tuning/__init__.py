"""`netcli tune`: trying variants of a spec on data that is prepared once, and blending them."""
