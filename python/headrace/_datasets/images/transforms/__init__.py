"""Translates torchvision's and timm's transforms into native stages, without importing either."""
