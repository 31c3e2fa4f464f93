"""What the state-space scans and the delta rule share: a matrix of state that tokens update."""
