"""The real loop that a landscape predicts: draw samples, let groups pick among them, fit the picks.

`rounds` has that loop, for any learner and any curator. `baseline` measures samples, `forecast`
predicts those measures, `uptake` says how closely the learner followed the curation, and `audit`
judges whether the run can be trusted.
"""
