"""A model as C99 with no heap, for embedding."""
