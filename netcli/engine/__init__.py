"""Networks: solving their shapes, laying out their tensors, and running them."""
