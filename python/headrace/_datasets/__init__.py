"""The Dataset class, its stages, and the sources that need no file format."""
