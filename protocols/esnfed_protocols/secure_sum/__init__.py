"""The secure sum of Bonawitz et al. (2017), on the complete graph, with signed keys and survivor lists."""
