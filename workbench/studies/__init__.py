"""Studies: plan jobs from a recipe, run them, and compare their results."""
