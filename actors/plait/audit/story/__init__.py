"""A run told for people: who said what, each call and its result, and where the time went.

`Story` is fed a run's events one at a time, and needs none of the graph's code. It keeps an outline
of entries, and a *teller* decides what the steps of a graph, of `agent()` or of an adopted agent
add to that. `text.py` words the entries for a terminal, and `html.py` for the console and the site.
"""
