"""MCP-Atlas."""

from evoharness.benchmarks.mcp_atlas.benchmark import MCPAtlas

__all__ = ["MCPAtlas"]
