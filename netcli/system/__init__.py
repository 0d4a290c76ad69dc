"""This package wraps the operating system: files, processes, memory and cores."""
