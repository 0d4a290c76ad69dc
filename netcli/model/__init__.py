"""Models: building them from specs, saving and loading them, and predicting with them."""
