"""QA-GNN for claim verification: graph attention over frozen embeddings of a subgraph's names."""
