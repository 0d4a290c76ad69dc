"""The program's entry point."""

import gc


def launch() -> None:
    # Searching the libraries' long-lived objects for cycles, while they are imported and again on
    # exit, would take a tenth of a short command's time.
    gc.set_threshold(300_000)
    from netcli.cli import main

    try:
        main(prog_name="netcli")
    finally:
        gc.freeze()


if __name__ == "__main__":
    launch()
