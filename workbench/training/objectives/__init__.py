"""Training objectives. Each encodes rows as sequences, and decodes outputs as predictions."""
