"""From a graph to plans, with no device. Start reading at `stages`, which composes the rest."""
