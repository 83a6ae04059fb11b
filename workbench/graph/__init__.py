"""Knowledge graphs: storage, entity linking, and evidence retrieval for claims."""
