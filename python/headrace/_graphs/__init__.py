"""Builds dataflow graphs and runs them in sessions."""
