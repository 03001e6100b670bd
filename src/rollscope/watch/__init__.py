"""`rollscope watch`: the report's page, served live, with the episode inspector.

`server.py` opens the port, and `app.py` answers requests that `guard.py` has let in. A `LivePage` reads what is new in
its runs' logs whenever a browser asks, and answers with `patches`. `replays.py` runs the inspector in a child process,
so that this one never imports a run's code.
"""
