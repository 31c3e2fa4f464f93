"""Reports and surveys as single HTML pages that work offline."""
