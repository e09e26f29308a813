"""`optimize`: Dynamo captures a forward, and each region of its graph is compiled to a native plan."""
