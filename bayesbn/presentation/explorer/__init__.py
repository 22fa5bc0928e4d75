"""The live view of a network: in a notebook, or served to a browser on this machine."""
