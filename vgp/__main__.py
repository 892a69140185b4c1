"""Entry point of `python -m vgp`."""

import gc

if __name__ == "__main__":
    # Objects created by imports live until exit, so exclude them from every garbage collection.
    gc.disable()
    from vgp.cli.main import main

    gc.freeze()
    gc.enable()
    main()
