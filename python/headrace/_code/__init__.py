"""How a pipeline's Python gets from the trainer to the processes that run it."""
