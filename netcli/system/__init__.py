"""What netcli needs of the operating system: files, processes, memory and cores."""
