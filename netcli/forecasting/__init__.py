"""Time series forecasting: windows of a series' past as examples, and a forecast head.

Other packages reach this one only through `signature.SeriesSignature`, and `netcli new` through
`drafting`.
"""
