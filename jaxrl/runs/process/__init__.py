"""The process around a run: its signals, output, peers, memory and machine."""
