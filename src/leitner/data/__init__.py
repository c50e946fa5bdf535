"""Tile layout, image pool, renderer and target projection."""
