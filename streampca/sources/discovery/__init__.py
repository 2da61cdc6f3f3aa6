"""Which files an input names: folders, patterns and table formats."""
