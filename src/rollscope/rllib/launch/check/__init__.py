"""`rollscope rllib --check`: what a program uses and the front lacks, found by reading its source.

`program` is the entry. `statements` and `expressions` walk the source, keeping track of the `values` that names hold.
`uses` judges each use by putting it to the real front, through `front`. None of the program's code is run.
"""
