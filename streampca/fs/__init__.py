"""Local and remote file systems, behind one protocol."""
