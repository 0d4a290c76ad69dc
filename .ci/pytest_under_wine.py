"""Run pytest in a Python for Windows that does not have netcli installed."""

import os
import sys
from pathlib import Path

# Wine crashes on the WMI query behind platform.machine(), which numpy.testing calls.
sys.modules["_wmi"] = None
# For the processes that tests start, in folders on another drive.
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent.parent)

if __name__ == "__main__":
    import pytest

    sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
