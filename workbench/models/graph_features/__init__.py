"""The `graph-features` model: boosted trees on the graph connectivity of a claim's mentions."""
