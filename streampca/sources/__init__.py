"""What rows come from: the protocol in `part`, a module or folder for each kind of input, and `discovery`."""
