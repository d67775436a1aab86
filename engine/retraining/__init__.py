"""The real loop that a landscape predicts: draw samples, let groups pick among them, fit the picks.

`rounds` has that loop, for any learner and any curator. `baseline` measures samples, `forecast`
predicts those measures for a perfect learner, and `bands` for an imperfect one. `uptake` says how
closely the learner followed the curation, and `audit` judges whether the run can be trusted.
"""
