"""Ranks without a service find each other, and use each other's workers."""
