"""Searches a grid for the best trade of success against cost, and recommends one point."""
