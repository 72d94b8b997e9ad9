"""What hub and sites agree on: jobs, queries, messages and the secure sum."""
