"""The program as data, with its builder, printer, verifier and passes."""
