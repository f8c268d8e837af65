"""Publishes datasets for TensorFlow's own tf.data service clients."""
