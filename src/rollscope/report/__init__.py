"""One offline HTML page about one or more runs. Logs are streamed, and what the page holds is bounded."""
