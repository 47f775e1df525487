"""From a graph to dispatches, with no device: trace, patterns, lower, fuse, memory."""
