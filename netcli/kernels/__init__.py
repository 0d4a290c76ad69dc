"""What is tuned for speed, behind plain functions: threads, buffers, products and windows."""
