"""What max_pool and avg_pool share."""
