"""The stages of a recipe, and what each one's result depends on."""
