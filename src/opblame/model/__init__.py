"""What every stage speaks of, whatever the format or runtime: graphs, values, trials, and what a plug-in declares."""
