"""The instructions of the scalar unit: flags, signals, FIFOs and communication."""
