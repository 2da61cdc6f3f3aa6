"""Which rows a model or a folder of scores holds, and whether a file is new, changed, moved or counted already."""
