"""The subcommands of ``bayesbn``. Each is a thin layer over the Python interface."""
