"""Headrace for PyTorch. Importing it lets `init_process_group` take a headrace:// URL."""

from headrace.torch._init_method import register
from headrace.torch._store import Store

__all__ = ["Store"]

Store.__module__ = __name__
register()
