"""The ways to lay a field out. Each folder holds a layout's rule, its writing and its view."""
