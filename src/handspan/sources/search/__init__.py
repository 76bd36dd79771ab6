"""Tool search: the model gets one tool, and through it finds the few that it needs among hundreds."""

from handspan.sources.search.source import Searchable, SearchTool, searchable

__all__ = ["SearchTool", "Searchable", "searchable"]
