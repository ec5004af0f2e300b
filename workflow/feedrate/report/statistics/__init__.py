"""From trials to rates, intervals, ties and places."""
