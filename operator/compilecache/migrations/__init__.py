"""All that knows how earlier releases stored things, so that their data still opens."""
