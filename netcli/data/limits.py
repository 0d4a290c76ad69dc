"""The sizes of the readers' chunks and batches, and the limits on what they accept."""

CHUNK_BYTES = 1 << 18
BATCH_BYTES = 2 << 20
SAMPLE_ROWS = 256  # These first rows show what a typed column's cells hold.
# In a run of blank text. A sheet saved as CSV may end with 1,048,576 rows of delimiters.
MAX_BLANK_BYTES, MAX_BLANK_LINES = 64 << 20, 2_000_000
MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 16 << 20
