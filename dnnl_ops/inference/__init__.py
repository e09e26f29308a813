"""`optimize`: Dynamo captures a forward, its graph is cut into segments, and each runs as a native plan."""
