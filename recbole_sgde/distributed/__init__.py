"""The processes that share a job, and the graph that they share."""
