"""From a file, as people save it, to a training table or a price table."""
