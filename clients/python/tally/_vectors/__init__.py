"""A model's tensors as flat vectors: their layout, and how they reach a CPU or a GPU."""
