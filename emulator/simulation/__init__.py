"""Works out the order of a launch's copies and kernel calls, or why it has none."""
