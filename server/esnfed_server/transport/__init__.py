"""How requests reach sites: as Flower messages, or on the stream that one opens."""
