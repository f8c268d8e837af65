"""The methods of a `Dataset` that add image stages."""
