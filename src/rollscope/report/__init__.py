"""One offline HTML page about one or more runs. Logs are streamed, and what the page holds is bounded.

`page.write_report` is the entry point. For each run it makes a `RunSummary`, which reads the logs into `curves`,
`histograms`, `episodes`, `evaluations` and `media`. Each of those gives its part of the page's JSON from `for_page`,
within the bounds of `limits`. In the browser, the scripts in `assets/` build the page from that JSON.
"""
