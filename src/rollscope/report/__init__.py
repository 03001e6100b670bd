"""The HTML page about one or more runs, and that of one episode. What they hold is bounded, however long the logs.

`page_data.PageState` follows the logs of some runs, through one `RunSummary` each. That feeds `curves`, `histograms`,
`episodes`, `evaluations` and `media`, each of which gives its part of the page's JSON from `for_page`, within `limits`.
`page.write_report` writes that JSON into one offline file, and `rollscope.watch` serves it and then its changes. In the
browser, the scripts in `assets/` build the page from it.

No `for_page` changes what it has returned before, and each returns the same object for a part that has not changed.
That is how `watch/patches.py` finds the changes at little cost.
"""
