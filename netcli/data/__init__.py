"""Readers of tables, arrays and images, and writers of predictions, independent of networks."""

import os

# Arrow's own allocator reserves a gigabyte at a time, which `ulimit -d` counts as used.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
