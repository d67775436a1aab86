"""The real loop that a landscape predicts: draw samples, let groups pick among them, fit the picks.

`rounds` has that loop, for any learner. `start` measures samples and forecasts them, `uptake` says
how much of the curation the learner took up, and `audit` judges whether the run can be trusted.
"""
