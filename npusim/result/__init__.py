"""The result of a launch: `Run`, its archive and its what-ifs."""
