"""For each kind of operation, its reference and the comparison that holds it to transformers.

A module has `reference(site) -> Draft`, and `comparison(site, draft, probe) -> str`: the lines of
the test that follow the layer's run and define `actual` and `expected`.
"""
