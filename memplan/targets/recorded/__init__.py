"""An allocator whose work was recorded, such as PyTorch's on a GPU."""
