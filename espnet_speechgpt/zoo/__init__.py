"""The self-contained model folder and its zip."""
