"""Tables, plots and reports. They only read the engine's record."""
