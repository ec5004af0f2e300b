"""Turns trials into a ranking, a recommendation and a page. Nothing here measures."""
