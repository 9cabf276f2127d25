"""Azure Batch AI's API, version 2018-03-01."""
