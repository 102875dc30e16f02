"""One training loop for both models, driven by recipes."""
