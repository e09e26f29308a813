"""Has Dynamo trace a forward, cuts the graph into regions, and knows when a trace no longer holds."""
