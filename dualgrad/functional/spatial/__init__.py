"""Functions on signals, images and volumes."""
