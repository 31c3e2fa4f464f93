"""What operators share. `scaffold` copies these files into the folders that it writes."""
