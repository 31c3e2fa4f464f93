"""Products in which every core owns some columns of the weights, plain or quantised."""
